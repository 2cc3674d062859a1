"""Offers operators to the rules, and uses the first rewrite that Regor takes and that proves exact."""

from collections.abc import Collection, Iterator

from farm.spec.errors import ModelError
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.npu.errors import NpuError
from workers.pipeline.execute.reference import CannotRunError
from workers.pipeline.formats.tflite.compiled import npu_operators
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.flow import live_operators, producers, region
from workers.pipeline.graph.model import Model, Operator, Subgraph, Tensor
from workers.pipeline.legalize import rules
from workers.pipeline.legalize.draft import Draft, Replacement, TablePatch, apply_patches
from workers.pipeline.legalize.exactness import (
    identical,
    run_region,
    searching_samples,
    simulate,
    within_a_step,
)
from workers.pipeline.legalize.operands import require
from workers.pipeline.legalize.rule import DeclinedError, Piece, Rewrite, Rule
from workers.pipeline.legalize.speed import npu_cycles
from workers.pipeline.vela.reasons import Refusals
from workers.pipeline.vela.trial import Trial

_MAX_PIECE = 64  # operators
_MAX_NESTING = 2  # of rules applied to the operators that other rules make
_SIMULATED_VALUES = 2048
_MAX_SIMULATIONS = 16


class Rewriter:
    def __init__(self, draft: Draft, target: Target, vela: VelaOptions) -> None:
        self.draft = draft
        self.target = target
        self.vela = vela
        self._tables: dict[bytes, bytes] = {}  # for each stand-in

    def rewrite(self, wanted: Collection[Operator]) -> bool:
        """Give each operator a proven replacement. Returns whether any has one."""
        known = len(self.draft.replacements)
        for graph in self.draft.model.subgraphs:
            for operator, replacement in self._best(graph, wanted, 0).items():
                self.draft.substitute(operator, replacement)
        return len(self.draft.replacements) > known

    def replacements(self, piece: Piece, depth: int = 0) -> Iterator[Replacement]:
        """The rewrites of a piece that are proven on their own. The draft is told why others are not."""
        quickening = quickening_rules(piece.operator)
        yield from self.quicker_forms(piece, depth)
        yield from self._by(piece, [rule for rule in rules.RULES if rule not in quickening], depth)

    def quicker_forms(self, piece: Piece, depth: int = 0) -> list[Replacement]:
        """The quickest first."""
        return sorted(self._by(piece, quickening_rules(piece.operator), depth), key=lambda each: each.cycles)

    def _by(self, piece: Piece, offered: list[Rule], depth: int) -> Iterator[Replacement]:
        for rule in offered:
            try:
                for rewrite in rule.rewrites(piece):
                    try:
                        yield self._proven(piece, rule, rewrite, depth)
                    except (ModelError, NpuError) as error:
                        self._note_obstacle(piece, rule, error)
            except ModelError as error:
                self._note_obstacle(piece, rule, error)

    def _best(self, graph: Subgraph, wanted: Collection[Operator], depth: int) -> dict[Operator, Replacement]:
        best = {}
        for piece in pieces(graph, wanted):
            if piece.operator not in best and (replacement := next(self.replacements(piece, depth), None)):
                best[piece.operator] = replacement
        return best

    def _note_obstacle(self, piece: Piece, rule: Rule, error: ModelError | NpuError) -> None:
        is_unchecked = isinstance(error, CannotRunError | NpuError)
        outcome = "could not be checked:" if is_unchecked else "was tried, but"
        self.draft.obstacles[piece.operator] = f"{rule.name} {outcome} {error}"

    def _proven(self, piece: Piece, rule: Rule, rewrite: Rewrite, depth: int) -> Replacement:
        old, new = region(piece.operators, [piece.output]), region(rewrite.operators, [piece.output])
        require(old.inputs, "it has only constant operands")
        new.inputs, new.operators = old.inputs, live_operators(new)
        trial, inner = self._compile(new), {}
        if (
            trial.refused
            and depth < _MAX_NESTING
            and (inner := self._best(new, _new_to(piece, trial), depth + 1))
        ):
            new.operators = [
                made
                for each in new.operators
                for made in (inner[each].operators if each in inner else [each])
            ]
            new.operators = live_operators(new)
            trial = self._compile(new)
        if refused := next((each for each in new.operators if each in trial.refused), None):
            reason = Refusals(trial.output.log, self.vela.ignore_ops).reason(refused)
            raise DeclinedError(f"Vela refused its {refused.kind}: {reason}")
        patches = [patch for each in inner.values() for patch in each.patches]
        if rewrite.table is not None:
            patches.append(self._patch(trial, rewrite.table))
        rounds = rewrite.rounds or any(each.rounds for each in inner.values())
        _check(old, None if patches else new, apply_patches(trial.file, patches), rounds)
        cycles = npu_cycles(trial, self.target)
        return Replacement(rule.name, piece.operators, new.operators, tuple(patches), rounds, cycles)

    def _compile(self, graph: Subgraph) -> Trial:
        alone = Model([graph])
        return Trial(alone, write_model(alone), self.target, self.vela)

    def _patch(self, trial: Trial, table: bytes) -> TablePatch:
        """The patch that gives a stand-in its table. Compiled on its own, it has no other constants."""
        patch = TablePatch(bytes(npu_operators(trial.compiled)[0].constants.data or b""), table)
        known = self._tables.setdefault(patch.stand_in, table)
        require(len(patch.stand_in) == len(table) and known == table, "Vela made no table that is its alone")
        return patch


def quickening_rules(operator: Operator) -> list[Rule]:
    return [rule for rule in rules.RULES if rule.is_slow and rule.is_slow(operator)]


def pieces(graph: Subgraph, wanted: Collection[Operator]) -> list[Piece]:
    """The pieces that end in the wanted operators, in running order: without their conditions, then with."""
    made_by = producers(graph.operators)
    order = {operator: position for position, operator in enumerate(graph.operators)}
    found: list[Piece] = []
    for operator in (each for each in graph.operators if each in wanted):
        for has_condition in (False, True):
            if (piece := _piece(operator, made_by, order, has_condition)) and [piece] != found[-1:]:
                found.append(piece)
    return found


def _new_to(piece: Piece, trial: Trial) -> set[Operator]:
    """What Regor refuses of a rewrite, less what the same rules would only be offered again."""
    return {each for each in trial.refused if piece.kinds != (each.kind,)}


def _check(old: Subgraph, new: Subgraph | None, compiled: bytes, rounds: bool) -> None:
    """The reference kernels check the rule, and a few simulated runs what Regor makes of its operators.

    With a patched table there is no `new` that they could run, so every sample is simulated.
    """
    samples = searching_samples(old)
    expected = run_region(old, samples)
    agree = within_a_step if rounds else identical
    runs = len(samples)
    if new:
        require(agree(run_region(new, samples), expected), "its results on the reference kernels differ")
        runs = min(-(-_SIMULATED_VALUES // old.outputs[0].size), _MAX_SIMULATIONS)
    is_right = agree(simulate(compiled, samples[-runs:]), expected[-runs:])
    require(is_right, "its simulated results differ from the reference kernels'")


def _piece(
    operator: Operator, made_by: dict[Tensor, Operator], order: dict[Operator, int], has_condition: bool
) -> Piece | None:
    """A piece has one result, which is an integer, and reads no float but its own and constants."""
    if len(operator.outputs) != 1 or operator.outputs[0].is_float:
        return None
    members = [operator]
    for member in members:
        for tensor in member.inputs:
            is_condition = has_condition and tensor.dtype == "bool" and tensor in made_by
            if is_condition or (tensor.is_float and not tensor.is_constant):
                if tensor not in made_by or len(members) > _MAX_PIECE:
                    return None
                if made_by[tensor] not in members:
                    members.append(made_by[tensor])
    return Piece(sorted(members, key=order.__getitem__))
