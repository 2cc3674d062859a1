"""The fate of each operator of the source model."""

from collections.abc import Iterator

from msgspec.structs import replace

from farm.spec.build import Placement
from workers.pipeline.graph.model import Subgraph
from workers.pipeline.legalize.draft import Draft
from workers.pipeline.vela.reasons import Refusals
from workers.pipeline.vela.trial import Trial

_ROUNDS = "Its result may be one quantisation step from the reference's"
_HELD_ADVICE = "Change the layer's shape or type, or write it with other operators."


def placements_of(
    source: list[Subgraph], draft: Draft, trial: Trial, ignored: tuple[str, ...]
) -> Iterator[Placement]:
    refusals, live = Refusals(trial.output.log, ignored), set(trial.live)
    # What stands for an operator on the CPU: itself, or something that was made in its place.
    on_cpu = {draft.source(each): each for each in trial.live if each in trial.refused}
    replaced = {
        original: replacement
        for replacement in draft.replacements.values()
        if not live.isdisjoint(replacement.operators)
        for original in replacement.originals
    }
    for number, graph in enumerate(source):
        for index, operator in enumerate(graph.operators):
            placement = Placement(number, index, operator.label, operator.name, "npu")
            if operator in trial.refused or (operator in on_cpu and operator not in live):
                actual = operator if operator in live else on_cpu[operator]
                cause = draft.held.get(operator) or refusals.reason(actual)
                reason = "; ".join(filter(None, (cause, draft.obstacles.get(operator))))
                advice = _HELD_ADVICE if operator in draft.held else refusals.advice(actual, graph)
                yield replace(
                    placement, where="cpu", reason=reason, advice=advice, segment=trial.segments[actual]
                )
            elif operator in live:
                yield replace(placement, segment=trial.segments.get(operator))
            elif replacement := replaced.get(operator):
                segment = trial.segments.get(replacement.operators[-1])
                remark = _ROUNDS if replacement.rounds and operator is replacement.originals[-1] else None
                yield replace(
                    placement, where="rewritten", rule=replacement.rule, reason=remark, segment=segment
                )
            else:
                yield replace(placement, where="folded", rule=draft.folded.get(operator, "unused"))
