"""What each command writes is a Piece. Pieces that something reads together are parts of one tensor."""

from dataclasses import dataclass
from typing import NamedTuple

from workers.pipeline.ir.lift_commands import CannotLiftError


@dataclass(eq=False, slots=True)
class Piece:
    """Its bytes count from its first element, as if no rolling buffer had wrapped them.

    The Pieces of a tensor form a tree. `start`, `stop` and `exposed` hold for the whole of it at its root.
    """

    address: int  # where the original puts it
    start: int
    stop: int
    exposed: bool = False  # the host reads or writes it
    parent: "Place | None" = None
    last_read: int = -1  # a position among the Works


class Place(NamedTuple):
    piece: Piece
    offset: int

    def moved(self, distance: int) -> "Place":
        return Place(self.piece, self.offset + distance)

    def root(self) -> "Place":
        """The same byte, counted from its tensor's root."""
        piece, offset = self
        while piece.parent:
            piece, offset = piece.parent.piece, offset + piece.parent.offset
        if piece is not self.piece:
            self.piece.parent = Place(piece, offset - self.offset)
        return Place(piece, offset)


CONSTANT_PIECE = Piece(0, 0, 0)  # all the constants. It is never joined.


def join(first: Place, second: Place) -> None:
    """Record that these are one byte."""
    (kept, here), (other, there) = first.root(), second.root()
    if kept is other:
        if here != there:
            raise CannotLiftError("two of its operations disagree about the layout of a tensor")
        return
    distance = here - there
    other.parent = Place(kept, distance)
    kept.start, kept.stop = min(kept.start, other.start + distance), max(kept.stop, other.stop + distance)
    kept.exposed |= other.exposed


def can_join(first: Place, second: Place, interleaved: bool) -> bool:
    """Whether nothing known so far speaks against it. `interleaved` Pieces have the same rows."""
    (one, here), (other, there) = first.root(), second.root()
    if one is other:
        return here == there
    is_apart = one.stop - here <= other.start - there or other.stop - there <= one.start - here
    return (is_apart or interleaved) and not (one.exposed and other.exposed)
