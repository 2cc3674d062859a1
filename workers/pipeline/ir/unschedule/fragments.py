"""What each command writes is a Fragment. Fragments that something reads together are parts of one tensor."""

from dataclasses import dataclass
from typing import NamedTuple

from workers.pipeline.ir.lift_commands import CannotLiftError


@dataclass(eq=False, slots=True)
class Fragment:
    """Its bytes count from its first element, as if no rolling buffer had wrapped them.

    The Fragments of a tensor form a tree. `start`, `stop` and `exposed` hold for the whole of it at its root.
    """

    address: int  # where the original puts it
    start: int
    stop: int
    exposed: bool = False  # the host reads or writes it
    parent: "Location | None" = None
    last_read: int = -1  # a position among the Works


class Location(NamedTuple):
    fragment: Fragment
    offset: int

    def moved(self, distance: int) -> "Location":
        return Location(self.fragment, self.offset + distance)

    def root(self) -> "Location":
        """The same byte, counted from its tensor's root."""
        fragment, offset = self
        while parent := fragment.parent:
            fragment, offset = parent.fragment, offset + parent.offset
        if fragment is not self.fragment:
            self.fragment.parent = Location(fragment, offset - self.offset)
        return Location(fragment, offset)


CONSTANT_FRAGMENT = Fragment(0, 0, 0)  # all the constants. It is never joined.


def join(first: Location, second: Location) -> None:
    """Record that these are one byte."""
    (kept, here), (other, there) = first.root(), second.root()
    if kept is other:
        if here != there:
            raise CannotLiftError("two of its operations disagree about the layout of a tensor")
        return
    distance = here - there
    other.parent = Location(kept, distance)
    kept.start, kept.stop = min(kept.start, other.start + distance), max(kept.stop, other.stop + distance)
    kept.exposed |= other.exposed


def can_join(first: Location, second: Location, interleaved: bool) -> bool:
    """Whether nothing known so far speaks against it. `interleaved` Fragments have the same rows."""
    (one, here), (other, there) = first.root(), second.root()
    if one is other:
        return here == there
    is_apart = one.stop - here <= other.start - there or other.stop - there <= one.start - here
    return (is_apart or interleaved) and not (one.exposed and other.exposed)
