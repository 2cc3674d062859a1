"""The fate of each operator of the source model."""

from collections.abc import Iterator

from msgspec.structs import replace

from farm.spec.build import Placement
from workers.pipeline.formats.tflite.graph import Subgraph
from workers.pipeline.legalize.draft import Draft
from workers.pipeline.vela.reasons import Refusals
from workers.pipeline.vela.trial import Trial


def placements_of(
    source: list[Subgraph], draft: Draft, trial: Trial, ignored: tuple[str, ...]
) -> Iterator[Placement]:
    refusals, live = Refusals(trial.output.log, ignored), set(trial.live)
    # What stands for an operator on the CPU: itself, or something that was made in its place.
    on_cpu = {draft.source(each): each for each in trial.live if each in trial.refused}
    for number, graph in enumerate(source):
        for index, operator in enumerate(graph.operators):
            placement = Placement(number, index, operator.label, operator.name, "npu")
            if operator in trial.refused or (operator in on_cpu and operator not in live):
                actual = operator if operator in live else on_cpu[operator]
                reason = "; ".join(filter(None, (refusals.reason(actual), draft.obstacles.get(operator))))
                advice = refusals.advice(actual, graph)
                yield replace(
                    placement, where="cpu", reason=reason, advice=advice, segment=trial.segments[actual]
                )
            elif operator in live:
                yield replace(placement, segment=trial.segments.get(operator))
            else:
                rule, successor = draft.replaced.get(operator, ("unused", None))
                if successor is None:
                    yield replace(placement, where="folded", rule=rule)
                else:
                    yield replace(
                        placement, where="rewritten", rule=rule, segment=trial.segments.get(successor)
                    )
