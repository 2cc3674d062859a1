"""Takes work off the CPU: folds constants, then uses the rules on what Regor refuses."""

from collections.abc import Callable

from workers.pipeline.formats.tflite.flow import is_edge_conversion
from workers.pipeline.formats.tflite.graph import Operator
from workers.pipeline.legalize.constant_folding import Folding
from workers.pipeline.legalize.rewriting import Rewriter
from workers.pipeline.vela.trial import Trial


class Improver:
    def __init__(self, rewriter: Rewriter, trial: Trial, compile_draft: Callable[[], Trial]) -> None:
        """`trial` is the compile of the rewriter's draft as it stands."""
        self._rewriter = rewriter
        self._draft = rewriter.draft
        self._trial = trial
        self._compile_draft = compile_draft

    def run(self) -> Trial:
        draft = self._draft
        if all(is_edge_conversion(each, draft.model.main) for each in self._trial.refused):
            return self._trial
        folding = Folding(draft.model.main)
        if folding.helps(self._refused()):
            self._attempt(lambda: folding.apply(draft))
        self._attempt(lambda: self._rewriter.rewrite(self._refused()))
        return self._trial

    def _refused(self) -> set[Operator]:
        ignored = {kind.upper() for kind in self._rewriter.vela.ignore_ops}
        return {each for each in self._trial.refused - self._draft.held.keys() if each.kind not in ignored}

    def _attempt(self, edit: Callable[[], bool]) -> None:
        """Make an edit, and undo it unless fewer operators are then on the CPU."""
        draft = self._draft
        undo = draft.checkpoint()
        if not edit():
            return
        after = self._compile_draft()
        if len(after.refused) < len(self._trial.refused):
            self._trial = after
            return
        tried = draft.folded | {operator: each.rule for operator, each in draft.replacements.items()}
        for operator, rule in tried.items():
            draft.obstacles[operator] = f"{rule} was tried, but the CPU had no less to do"
        undo()
