"""The search for a build that passes: isolate a fault, cure it there, and try the whole model again.

It knows no list of faults. Whatever Regor refuses or gets wrong, the CPU is a remedy of last resort.
"""

from collections import Counter
from typing import NamedTuple

from farm.spec.errors import ModelError
from workers.pipeline.execute.reference import CannotRunError, Reference
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Model, Operator
from workers.pipeline.legalize.constant_folding import Folding
from workers.pipeline.legalize.rewriting import Rewriter
from workers.pipeline.repair.culprits import Excerpt, isolate
from workers.pipeline.repair.judge import CheckedFile, Judge
from workers.pipeline.repair.probes import is_unsigned_transpose, tie_probe
from workers.pipeline.repair.remedies import Change, Remedy, remedies
from workers.pipeline.vela.regor import RegorError
from workers.pipeline.vela.trial import Trial

_MOST_CHANGES = 3  # to one operator before it goes to the CPU, so that the search ends


class Cure(NamedTuple):
    change: Change
    cause: str  # completes "because"


class RepairSearch:
    def __init__(self, rewriter: Rewriter, judge: Judge, source: bytes, source_order: list[Operator]) -> None:
        """`source_order` has the operators of the source's main graph, by which a verdict counts."""
        self._rewriter, self._draft, self._judge = rewriter, rewriter.draft, judge
        self._source, self._source_order = source, source_order
        self._changes: Counter[Operator] = Counter()
        self._has_pinned = False
        self.cures: list[Cure] = []

    def until_compiled(self) -> Trial:
        while True:
            try:
                return self._judge.compile(self._draft.model)
            except RegorError as error:
                self._cure_refusal(error)

    def until_right(self, trial: Trial) -> tuple[Trial, CheckedFile | None]:
        """`trial` is the compile of the draft as it stands. A build with no NPU work has nothing to check."""
        trial = self._without_rare_faults(trial)
        while trial.uses_npu:
            hint = None
            try:
                result = self._judge.check(trial, self._draft.model, self._source)
            except ModelError as error:
                fault = str(error)
            else:
                if result.fault is None:
                    return trial, result
                fault, difference = result.fault, result.verdict.first_difference
                if difference and difference.index >= 0:
                    hint = self._source_order[difference.index]
            if not self._pin_shapes():
                excerpt = isolate(self._draft.model, hint, self._judge.is_faulty)
                if not self._cure(excerpt, f"Vela miscompiles {_named(excerpt)}"):
                    raise ModelError(f"The build fails its checks, so it is withheld. {fault}")
            trial = self.until_compiled()
        return trial, None

    def _without_rare_faults(self, trial: Trial) -> Trial:
        """Tries on their own the operators whose faults the model's own values may hide."""
        model, cured = self._draft.model, len(self.cures)
        on_npu = {
            each for each in trial.live if each not in trial.refused and each not in self._draft.sources
        }
        for graph in model.subgraphs:
            for operator in filter(on_npu.__contains__, graph.operators):
                alone = Excerpt(model, graph, [operator])
                if is_unsigned_transpose(operator) and self._judge.is_faulty(alone.as_model()):
                    self._cure(alone, f"Vela miscompiles {_named(alone)}")
                elif (probe := tie_probe(operator)) and self._judge.is_faulty(probe):
                    cure = Cure(Change(operator, None), f"Vela rounds {_named(alone)} unlike the reference")
                    self._apply([cure.change], cure.cause)
                    self.cures.append(cure)
        return self.until_compiled() if len(self.cures) > cured else trial

    def _cure_refusal(self, error: RegorError) -> None:
        if self._pin_shapes():
            return
        excerpt = isolate(self._draft.model, None, self._judge.is_refused)
        cause = f"Vela fails on {_named(excerpt)}"
        if not _is_valid(excerpt.as_model()) or not self._cure(excerpt, cause):
            raise error

    def _pin_shapes(self) -> bool:
        """With a free batch size, a file may misstate any shape, and an excerpt needs the true ones."""
        if self._has_pinned:
            return False
        self._has_pinned = True
        folding = Folding(self._draft.model.main)
        return folding.has_free_shapes and folding.apply(self._draft)

    def _cure(self, excerpt: Excerpt, cause: str) -> bool:
        on_cpu = self._on_cpu(excerpt)
        for remedy in remedies(excerpt, self._rewriter):
            if any(each.replacement and self._changes[each.operator] >= _MOST_CHANGES for each in remedy):
                continue
            undo = self._draft.checkpoint()
            self._apply(remedy, cause)
            if not self._judge.is_faulty(excerpt.as_model()) and not self._displaces(remedy, excerpt, on_cpu):
                self._changes.update(change.operator for change in remedy)
                self.cures += [Cure(change, cause) for change in remedy]
                return True
            undo()
        return False

    def _on_cpu(self, excerpt: Excerpt) -> set[Operator]:
        try:
            return {*map(self._draft.source, self._judge.compile(excerpt.as_model()).refused)}
        except RegorError:
            return set(excerpt.operators)

    def _displaces(self, remedy: Remedy, excerpt: Excerpt, on_cpu: set[Operator]) -> bool:
        """Whether a copy or a rule has parted operators that Regor takes only together."""
        return all(change.replacement for change in remedy) and not self._on_cpu(excerpt) <= on_cpu

    def _apply(self, remedy: Remedy, cause: str) -> None:
        for operator, replacement, *_ in remedy:
            if replacement:
                self._draft.substitute(operator, replacement)
            else:
                self._draft.replacements.pop(operator, None)
                self._draft.held[operator] = cause


def _is_valid(model: Model) -> bool:
    """Regor also gives up on damaged operators, which the CPU could not run either."""
    try:
        Reference(write_model(model))
    except CannotRunError:
        return False
    return True


def _named(excerpt: Excerpt) -> str:
    labels = [operator.label for operator in excerpt.operators]
    return f"this {labels[0]}" if len(labels) == 1 else " then ".join(labels[-4:])
