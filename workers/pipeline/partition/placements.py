"""The fate of each operator of the source model."""

from collections.abc import Iterator

from msgspec.structs import replace

from farm.spec.build import Placement
from workers.pipeline.graph.flow import live_operators
from workers.pipeline.graph.model import Subgraph
from workers.pipeline.legalize.draft import Draft
from workers.pipeline.partition.reasons import Refusals
from workers.pipeline.partition.trial import Trial


def placements_of(
    source: list[Subgraph], draft: Draft, trial: Trial, ignored: tuple[str, ...]
) -> Iterator[Placement]:
    refusals = Refusals(trial.output.log, ignored)
    live = {operator for graph in draft.model.subgraphs for operator in live_operators(graph)}
    for number, graph in enumerate(source):
        for index, operator in enumerate(graph.operators):
            placement = Placement(
                number, index, operator.label, operator.name, "npu", segment=trial.segments.get(operator)
            )
            if operator in trial.refused:
                reason = "; ".join(filter(None, (refusals.reason(operator), draft.obstacles.get(operator))))
                yield replace(placement, where="cpu", reason=reason, advice=refusals.advice(operator, graph))
            elif operator in live:
                yield placement
            else:
                rule, successor = draft.replaced.get(operator, ("unused", None))
                if successor is None:
                    yield replace(placement, where="folded", rule=rule)
                else:
                    yield replace(
                        placement, where="rewritten", rule=rule, segment=trial.segments.get(successor)
                    )
