"""Folds constants, then uses the rules on what Regor would miscompile and on what it refuses."""

from collections.abc import Callable
from functools import partial

from farm.spec.errors import ModelError
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.formats.tflite.flow import region
from workers.pipeline.formats.tflite.graph import Operator
from workers.pipeline.legalize.constant_folding import Folding
from workers.pipeline.legalize.draft import Draft, apply_patches
from workers.pipeline.legalize.exactness import same_when_simulated
from workers.pipeline.legalize.rewriting import Rewriter
from workers.pipeline.legalize.rules import RULES, table
from workers.pipeline.legalize.seams import seams
from workers.pipeline.vela.regor import RegorError
from workers.pipeline.vela.trial import Trial


class Improver:
    def __init__(self, draft: Draft, trial: Trial, target: Target, vela: VelaOptions) -> None:
        """`trial` is the compile of the draft as it stands."""
        self._draft = draft
        self._trial = trial
        self._target = target
        self._vela = vela
        self._rewriter = Rewriter(draft, target, vela)
        self._judged: set[tuple[Operator, ...]] = set()

    def run(self) -> Trial:
        folding = Folding(self._draft.model.main)
        if folding.helps(self._refused()):
            self._attempt(lambda: folding.apply(self._draft))
        rewriter = self._rewriter
        self._avoid_miscompiles()
        if not self._attempt(lambda: rewriter.rewrite(self._refused(), RULES)) and rewriter.made_tables:
            others = [rule for rule in RULES if rule is not table.RULE]
            self._attempt(lambda: rewriter.rewrite(self._refused(), others))
        self._avoid_miscompiles()
        return self._trial

    def _avoid_miscompiles(self) -> None:
        """A rewrite can end in a slice, and so put the operator after it under suspicion."""
        while wrong := self._miscompiled():
            self._attempt(partial(self._rewriter.rewrite, wrong, RULES))
            for operator, fault in wrong.items():
                what = f"{operator.kind} {operator.name!r}"
                if operator in self._trial.suspects or operator in self._draft.sources:
                    raise ModelError(
                        f"The build would compute {what} wrongly: on this NPU, Vela {fault}. Change that "
                        f"layer, or leave it to the CPU with `farm build --ignore-ops {operator.kind}`."
                    )
                self._draft.notes.append(f"Rewrote {what}, because Vela {fault}.")

    def _miscompiled(self) -> dict[Operator, str]:
        wrong = {}
        for operator, (fault, context) in self._trial.suspects.items():
            alone = region(context, operator.outputs)
            if tuple(context) not in self._judged and not self._rewriter.is_compiled_right(alone):
                wrong[operator] = fault
            self._judged.add(tuple(context))
        return wrong

    def _refused(self) -> set[Operator]:
        ignored = {kind.upper() for kind in self._vela.ignore_ops}
        return {operator for operator in self._trial.refused if operator.kind not in ignored}

    def _attempt(self, edit: Callable[[], bool]) -> bool:
        """Make an edit, and undo it unless the whole model is the better for it."""
        draft = self._draft
        undo = draft.checkpoint()
        if not edit():
            return False
        try:
            after = Trial(draft.model, draft.write(), self._target, self._vela)
            objection = self._objection(after)
        except RegorError as error:
            objection = str(error)
        if objection is None:
            self._trial = after
            return True
        for operator, (rule, _) in draft.replaced.items():
            draft.obstacles[operator] = f"{rule} was tried, but {objection}"
        undo()
        return False

    def _objection(self, after: Trial) -> str | None:
        before = self._trial
        if len(after.refused) >= len(before.refused) and before.suspects.keys() <= after.suspects.keys():
            return "the CPU had no less to do"
        draft = self._draft
        if draft.patches:
            # No reference kernel sees a patch, so compare with the build that ran those operators on the CPU.
            is_confirmed = same_when_simulated(before.file, apply_patches(after.file, draft.patches))
        else:
            regions = (seams(graph, draft, after.refused) for graph in draft.model.subgraphs)
            is_confirmed = all(map(self._rewriter.is_compiled_right, filter(None, regions)))
        return None if is_confirmed else "simulating it in its place in the model did not confirm it"
