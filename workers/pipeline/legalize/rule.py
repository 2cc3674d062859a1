"""What a rule is given, and what it gives back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from farm.spec.errors import ModelError
from workers.pipeline.graph.model import Operator, Tensor


class DeclinedError(ModelError):
    """Why a rule for this kind of operator cannot rewrite this one. It completes "RULE was tried, but"."""


@dataclass(frozen=True)
class Piece:
    """A refused operator, after any operators that make its floats, or its condition."""

    operators: list[Operator]

    @property
    def operator(self) -> Operator:
        return self.operators[-1]

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(operator.kind for operator in self.operators)

    @property
    def output(self) -> Tensor:
        return self.operator.outputs[0]


@dataclass(frozen=True)
class Rewrite:
    """Operators that compute a piece's output from its inputs."""

    operators: list[Operator]
    table: bytes | None = None  # what the one look-up table among them is to hold
    rounds: bool = False  # its result may be one quantisation step from the reference's


@dataclass(frozen=True)
class Rule:
    """`rewrites` yields its proposals, best first. It need not be sure: each is checked before use."""

    name: str
    rewrites: Callable[[Piece], Iterator[Rewrite]]
    # Which operators it may make faster although Vela takes them. Every build asks, so it must be quick.
    is_slow: Callable[[Operator], bool] | None = None
