"""A model on its way to being compiled, with the account of what was done to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from farm.spec.errors import ModelError
from workers.pipeline.graph.model import Model, Operator


class TablePatch(Struct, frozen=True):
    """A look-up table to put in place of the one that Regor computes for a stand-in operator."""

    stand_in: bytes
    table: bytes


def apply_patches(compiled: bytes, patches: Iterable[TablePatch]) -> bytes:
    for patch in patches:
        if patch.stand_in not in compiled:
            raise ModelError("Vela did not emit a look-up table as expected, so the build would be wrong.")
        compiled = compiled.replace(patch.stand_in, patch.table)
    return compiled


@dataclass
class Draft:
    model: Model
    notes: list[str] = field(default_factory=list)
    patches: list[TablePatch] = field(default_factory=list)
    # For an operator that a rule made, the operator of the source whose work it does.
    sources: dict[Operator, Operator] = field(default_factory=dict)
    # For an operator of the source that is gone, the rule's name, and the operator that now does its work, if any.
    replaced: dict[Operator, tuple[str, Operator | None]] = field(default_factory=dict)
    # For an operator that stays, why a rule that matched it was not used.
    obstacles: dict[Operator, str] = field(default_factory=dict)
