"""Offers operators to the rules, and uses the first rewrite that Regor takes and that proves exact."""

from collections.abc import Collection, Sequence

import numpy as np

from farm.spec.errors import ModelError
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.npu.errors import NpuError
from workers.pipeline.execute.reference import CannotRunError
from workers.pipeline.execute.samples import Array, Sample, TensorSpec, random_sample
from workers.pipeline.formats.tflite.compiled import npu_operators
from workers.pipeline.formats.tflite.flow import producers, region
from workers.pipeline.formats.tflite.graph import Model, Operator, Subgraph, Tensor
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.legalize.draft import Draft, TablePatch, apply_patches
from workers.pipeline.legalize.exactness import (
    every_value,
    identical,
    run_region,
    searching_samples,
    simulate,
)
from workers.pipeline.legalize.rule import Piece, Rewrite, Rule
from workers.pipeline.vela.reasons import Refusals
from workers.pipeline.vela.trial import Trial

_MAX_PIECE = 64  # operators
_TABLE_BYTES = 256
_SIMULATED_VALUES = 2048
_MAX_SIMULATIONS = 16
# Rules trust the operands and options of an operator to be well formed. One that is not stays as it is.
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, IndexError, TypeError, ValueError)


class _UnusableError(ModelError):
    """Why a proposed rewrite is not used."""


class Rewriter:
    def __init__(self, draft: Draft, target: Target, vela: VelaOptions) -> None:
        self._draft = draft
        self._target = target
        self._vela = vela
        self.made_tables = False

    def rewrite(self, wanted: Collection[Operator], rules: Sequence[Rule]) -> bool:
        """Returns whether anything changed."""
        if not wanted:
            return False
        known = len(self._draft.replaced)
        for graph in self._draft.model.subgraphs:
            made_by = producers(graph.operators)
            order = {operator: position for position, operator in enumerate(graph.operators)}
            operators = []
            for operator in graph.operators:
                piece = _piece(operator, made_by, order) if operator in wanted else None
                operators += (piece and self._replacement(piece, rules)) or [operator]
            graph.operators = operators
        return len(self._draft.replaced) > known

    def is_compiled_right(self, alone: Subgraph) -> bool:
        """Whether Regor's build of a region is within a rounding of the reference kernels."""
        samples = [random_sample([*map(TensorSpec.of, alone.inputs)], seed=0)]
        try:
            actual, expected = simulate(self._compile(alone).file, samples), run_region(alone, samples)
        except (ModelError, NpuError):
            return False
        pairs = zip(actual[0], expected[0], strict=True)
        return all(
            np.allclose(ours.ravel().astype(int), theirs.ravel(), rtol=0, atol=1) for ours, theirs in pairs
        )

    def _compile(self, graph: Subgraph) -> Trial:
        model = Model([graph])
        return Trial(model, write_model(model), self._target, self._vela)

    def _replacement(self, piece: Piece, rules: Sequence[Rule]) -> list[Operator] | None:
        for rule in rules:
            try:
                for rewrite in rule.rewrites(piece):
                    self._use(rule, piece, rewrite)
                    return rewrite.operators
            except (CannotRunError, NpuError) as error:
                self._draft.obstacles[piece.operator] = f"{rule.name} could not be checked: {error}"
            except ModelError as error:
                self._draft.obstacles[piece.operator] = f"{rule.name} was tried, but {error}"
            except _MALFORMED:
                self._draft.obstacles[piece.operator] = f"{rule.name} cannot use its operands"
        return None

    def _use(self, rule: Rule, piece: Piece, rewrite: Rewrite) -> None:
        old, new = region(piece.operators, [piece.output]), region(rewrite.operators, [piece.output])
        new.inputs = old.inputs
        trial = self._compile(new)
        if refused := next((each for each in rewrite.operators if each in trial.refused), None):
            reason = Refusals(trial.output.log, self._vela.ignore_ops).reason(refused)
            raise _UnusableError(f"Vela refused its {refused.kind}: {reason}")
        if rewrite.table is None:
            _check_on_both(old, new, trial.file)
        else:
            self._add_patch(old, trial, rewrite.table)
        self._draft.sources.update(dict.fromkeys(rewrite.operators, piece.operator))
        self._draft.replaced.update(dict.fromkeys(piece.operators, (rule.name, rewrite.operators[-1])))

    def _add_patch(self, old: Subgraph, trial: Trial, table: bytes) -> None:
        """Compiled on its own, a stand-in has no constants but its table."""
        patch = TablePatch(bytes(npu_operators(trial.compiled)[0].constants.data or b""), table)
        clashes = any(other.stand_in == patch.stand_in and other != patch for other in self._draft.patches)
        if len(patch.stand_in) != _TABLE_BYTES or clashes:
            raise _UnusableError("Vela made no table that is its alone")
        samples = every_value(old.inputs[0])
        _check_simulated(apply_patches(trial.file, [patch]), samples, run_region(old, samples))
        self.made_tables = True
        if patch not in self._draft.patches:
            self._draft.patches.append(patch)


def _check_on_both(old: Subgraph, new: Subgraph, compiled: bytes) -> None:
    """The reference kernels check the rule. A few simulated runs check what Regor makes of its operators."""
    samples = searching_samples(old)
    expected = run_region(old, samples)
    if not identical(run_region(new, samples), expected):
        raise _UnusableError("its results on the reference kernels differ")
    runs = min(-(-_SIMULATED_VALUES // old.outputs[0].size), _MAX_SIMULATIONS)
    _check_simulated(compiled, samples[-runs:], expected[-runs:])


def _check_simulated(compiled: bytes, samples: list[Sample], expected: list[list[Array]]) -> None:
    if not identical(simulate(compiled, samples), expected):
        raise _UnusableError("its simulated results differ from the reference kernels'")


def _piece(operator: Operator, made_by: dict[Tensor, Operator], order: dict[Operator, int]) -> Piece | None:
    """A piece has one result, which is an integer, and reads no float but its own and constants."""
    if len(operator.outputs) != 1 or operator.outputs[0].is_float:
        return None
    members = [operator]
    for member in members:
        for tensor in member.inputs:
            if tensor.is_float and not tensor.is_constant:
                if tensor not in made_by or len(members) > _MAX_PIECE:
                    return None
                if made_by[tensor] not in members:
                    members.append(made_by[tensor])
    return Piece(sorted(members, key=order.__getitem__))
