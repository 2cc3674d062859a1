"""Takes work off the CPU: folds constants, then uses the rules on what Regor refuses or runs slowly."""

import math
from collections.abc import Callable
from contextlib import suppress

from farm.spec.options import VelaOptions
from workers.pipeline.graph.flow import is_edge_conversion
from workers.pipeline.graph.model import Operator
from workers.pipeline.legalize.constant_folding import Folding
from workers.pipeline.legalize.rewriting import Rewriter, pieces, quickening_rules
from workers.pipeline.legalize.rule import Piece
from workers.pipeline.legalize.speed import is_faster, may_be_slower, npu_cycles
from workers.pipeline.vela.regor import RegorError
from workers.pipeline.vela.trial import Trial

_LEAST_GAIN = 1.02  # less is within the error of the estimate
_MOST_DOUBTS = 8  # each costs a compile of the whole model
_NO_FASTER = "{} was tried, but the model was no faster"


class Improver:
    def __init__(self, rewriter: Rewriter, trial: Trial, compile_draft: Callable[[], Trial]) -> None:
        """`trial` is the compile of the rewriter's draft as it stands."""
        self._rewriter = rewriter
        self._draft = rewriter.draft
        self._trial = trial
        self._compile_draft = compile_draft

    def run(self) -> Trial:
        if not all(is_edge_conversion(each, self._draft.model.main) for each in self._trial.refused):
            self._relieve_cpu()
        for graph in self._draft.model.subgraphs:
            slow = {each for each in graph.operators if quickening_rules(each)} - self._trial.refused
            for piece in pieces(graph, slow - self._draft.replacements.keys()) if slow else ():
                self._quicken(piece)
        return self._trial

    def _quicken(self, piece: Piece) -> None:
        """Take the quickest form that makes the model faster, and lets it fit wherever it did."""
        draft, target = self._draft, self._rewriter.target
        if not (forms := self._rewriter.quicker_forms(piece)):
            return
        cycles, sram = npu_cycles(self._trial, target), self._least_sram()
        for replacement in forms:
            undo = draft.checkpoint()
            draft.substitute(piece.operator, replacement)
            with suppress(RegorError):
                after = draft.compile(draft.model, target, self._rewriter.vela)
                gains = npu_cycles(after, target) * _LEAST_GAIN <= cycles
                if gains and after.refused <= self._trial.refused and self._least_sram() <= sram:
                    self._trial = after
                    return
            undo()

    def _least_sram(self) -> float:
        """With a dedicated cache there is no such floor."""
        target = self._rewriter.target
        options = VelaOptions(optimise="Size", ignore_ops=self._rewriter.vela.ignore_ops)
        if target.has_dedicated_cache:
            return 0
        try:
            return self._draft.compile(self._draft.model, target, options).image.footprint(target).sram_bytes
        except RegorError:
            return math.inf

    def _relieve_cpu(self) -> None:
        draft = self._draft
        folding = Folding(draft.model.main)
        if folding.helps(self._refused()):
            self._fold(folding)
        self._rewrite()

    def _refused(self) -> set[Operator]:
        ignored = {kind.upper() for kind in self._rewriter.vela.ignore_ops}
        return {each for each in self._trial.refused - self._draft.held.keys() if each.kind not in ignored}

    def _fold(self, folding: Folding) -> None:
        """It is kept if it leaves fewer operators on the CPU, since the rules need constant operands."""
        draft, undo = self._draft, self._draft.checkpoint()
        if not folding.apply(draft):
            return
        after = self._compile_draft()
        if len(after.refused) < len(self._trial.refused):
            self._trial = after
            return
        for operator, rule in draft.folded.items():
            draft.obstacles[operator] = f"{rule} was tried, but the CPU had no less to do"
        undo()

    def _rewrite(self) -> None:
        """It is kept if the whole model is then faster."""
        draft, target = self._draft, self._rewriter.target
        undo, known = draft.checkpoint(), set(draft.replacements)
        if not self._rewriter.rewrite(self._refused()):
            return
        after = self._compile_draft()
        doubtful = [
            each for each, new in draft.replacements.items() if each not in known and may_be_slower(new)
        ]
        for operator in doubtful[:_MOST_DOUBTS]:
            after = self._without_if_faster(operator, after)
        if is_faster(after, self._trial, target):
            self._trial = after
            return
        for operator, replacement in draft.replacements.items():
            draft.obstacles[operator] = _NO_FASTER.format(replacement.rule)
        undo()

    def _without_if_faster(self, operator: Operator, trial: Trial) -> Trial:
        draft, target = self._draft, self._rewriter.target
        undo = draft.checkpoint()
        if replacement := draft.replacements.pop(operator, None):
            with suppress(RegorError):
                without = draft.compile(draft.model, target, self._rewriter.vela)
                if is_faster(without, trial, target):
                    draft.obstacles[operator] = _NO_FASTER.format(replacement.rule)
                    return without
        undo()
        return trial
