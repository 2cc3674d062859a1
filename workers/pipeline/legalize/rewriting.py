"""Offers operators to the rules, and uses the first rewrite that Regor takes and that proves exact."""

from collections.abc import Collection, Iterator

from farm.spec.errors import ModelError
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.npu.errors import NpuError
from workers.pipeline.execute.reference import CannotRunError
from workers.pipeline.formats.tflite.compiled import npu_operators
from workers.pipeline.formats.tflite.flow import producers, region
from workers.pipeline.formats.tflite.graph import Model, Operator, Subgraph, Tensor
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.legalize import rules
from workers.pipeline.legalize.draft import Draft, Replacement, TablePatch, apply_patches
from workers.pipeline.legalize.exactness import (
    every_value,
    identical,
    run_region,
    searching_samples,
    simulate,
    within_a_step,
)
from workers.pipeline.legalize.operands import require
from workers.pipeline.legalize.rule import DeclinedError, Piece, Rewrite, Rule
from workers.pipeline.vela.reasons import Refusals
from workers.pipeline.vela.trial import Trial

_MAX_PIECE = 64  # operators
_TABLE_BYTES = 256
_SIMULATED_VALUES = 2048
_MAX_SIMULATIONS = 16
_SIMULATION_DIFFERS = "its simulated results differ from the reference kernels'"


class Rewriter:
    def __init__(self, draft: Draft, target: Target, vela: VelaOptions) -> None:
        self.draft = draft
        self.target = target
        self.vela = vela

    def rewrite(self, wanted: Collection[Operator]) -> bool:
        """Give each operator its first proven replacement. Returns whether any has one."""
        known = len(self.draft.replacements)
        for graph in self.draft.model.subgraphs:
            for piece in pieces(graph, wanted):
                if replacement := next(self.replacements(piece), None):
                    self.draft.substitute(piece.operator, replacement)
        return len(self.draft.replacements) > known

    def replacements(self, piece: Piece) -> Iterator[Replacement]:
        """The rewrites of a piece that are proven on their own. The draft is told why others are not."""
        for rule in rules.RULES:
            try:
                for rewrite in rule.rewrites(piece):
                    try:
                        patch = self._prove(piece, rewrite)
                    except (ModelError, NpuError) as error:
                        self._note_obstacle(piece, rule, error)
                    else:
                        yield Replacement(rule.name, piece.operators, rewrite.operators, patch)
            except ModelError as error:
                self._note_obstacle(piece, rule, error)

    def _note_obstacle(self, piece: Piece, rule: Rule, error: ModelError | NpuError) -> None:
        is_unchecked = isinstance(error, CannotRunError | NpuError)
        outcome = "could not be checked:" if is_unchecked else "was tried, but"
        self.draft.obstacles[piece.operator] = f"{rule.name} {outcome} {error}"

    def _prove(self, piece: Piece, rewrite: Rewrite) -> TablePatch | None:
        old, new = region(piece.operators, [piece.output]), region(rewrite.operators, [piece.output])
        new.inputs = old.inputs
        alone = Model([new])
        trial = Trial(alone, write_model(alone), self.target, self.vela)
        if refused := next((each for each in rewrite.operators if each in trial.refused), None):
            reason = Refusals(trial.output.log, self.vela.ignore_ops).reason(refused)
            raise DeclinedError(f"Vela refused its {refused.kind}: {reason}")
        if rewrite.table is not None:
            return self._patch(old, trial, rewrite.table)
        _check_on_both(old, new, trial.file, rewrite.rounds)
        return None

    def _patch(self, old: Subgraph, trial: Trial, table: bytes) -> TablePatch:
        """The patch that gives a stand-in its table. Compiled on its own, it has no other constants."""
        patch = TablePatch(bytes(npu_operators(trial.compiled)[0].constants.data or b""), table)
        others = filter(None, (each.patch for each in self.draft.replacements.values()))
        clashes = any(other.stand_in == patch.stand_in and other != patch for other in others)
        if len(patch.stand_in) != _TABLE_BYTES or clashes:
            raise DeclinedError("Vela made no table that is its alone")
        samples = every_value(old.inputs[0])
        actual = simulate(apply_patches(trial.file, [patch]), samples)
        require(identical(actual, run_region(old, samples)), _SIMULATION_DIFFERS)
        return patch


def pieces(graph: Subgraph, wanted: Collection[Operator]) -> list[Piece]:
    """The pieces that end in the wanted operators, in running order."""
    made_by = producers(graph.operators)
    order = {operator: position for position, operator in enumerate(graph.operators)}
    return list(filter(None, (_piece(each, made_by, order) for each in graph.operators if each in wanted)))


def _check_on_both(old: Subgraph, new: Subgraph, compiled: bytes, rounds: bool) -> None:
    """The reference kernels check the rule. A few simulated runs check what Regor makes of its operators."""
    samples = searching_samples(old)
    expected = run_region(old, samples)
    agree = within_a_step if rounds else identical
    if not agree(run_region(new, samples), expected):
        raise DeclinedError("its results on the reference kernels differ")
    runs = min(-(-_SIMULATED_VALUES // old.outputs[0].size), _MAX_SIMULATIONS)
    require(agree(simulate(compiled, samples[-runs:]), expected[-runs:]), _SIMULATION_DIFFERS)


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
