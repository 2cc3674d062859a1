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
from workers.pipeline.legalize.speed import npu_cycles
from workers.pipeline.vela.regor import RegorError
from workers.pipeline.vela.trial import Trial

_LEAST_GAIN = 1.02  # less is within the error of the estimate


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
                is_faster = npu_cycles(after, target) * _LEAST_GAIN <= cycles
                if is_faster and after.refused <= self._trial.refused and self._least_sram() <= sram:
                    self._trial = after
                    return
            undo()

    def _least_sram(self) -> float:
        """With a dedicated cache there is no such floor."""
        target, options = (
            self._rewriter.target,
            VelaOptions(optimise="Size", ignore_ops=self._rewriter.vela.ignore_ops),
        )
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
            self._attempt(lambda: folding.apply(draft))
        self._attempt(lambda: self._rewriter.rewrite(self._refused()))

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
