"""A model as plain objects. Operators hold their tensors, so an edit never renumbers anything."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.spec.build import Shape

# Types that are missing here, such as resources and strings, have no fixed size.
_ELEMENT_BITS = {
    "int2": 2,
    **dict.fromkeys(("int4", "uint4"), 4),
    **dict.fromkeys(("int8", "uint8", "bool"), 8),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 16),
    **dict.fromkeys(("int32", "uint32", "float32"), 32),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 64),
    "complex128": 128,
}


@dataclass(frozen=True, slots=True)
class Quantization:
    """real = scale * (stored - zero point), with one pair for the tensor or one per index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]


@dataclass(eq=False, slots=True)
class Tensor:
    name: str
    dtype: str  # TFLite's name in lower case, which is numpy's too where numpy has the type
    shape: Shape
    quantization: Quantization | None = None
    data: bytes | memoryview | None = field(default=None, repr=False)
    signature: Shape | None = None  # the shape, with -1 for each free dimension
    is_variable: bool = False
    has_rank: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return (self.size * _ELEMENT_BITS.get(self.dtype, 0) + 7) // 8

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def values(self) -> NDArray[Any]:
        """The contents of a constant."""
        assert self.data is not None
        return np.frombuffer(self.data, self.dtype, self.size).reshape(self.shape)


def constant(name: str, values: NDArray[Any], quantization: Quantization | None = None) -> Tensor:
    return Tensor(name, values.dtype.name, values.shape, quantization, values.tobytes())


@dataclass(eq=False, slots=True)
class Operator:
    kind: str  # TFLite's name, such as "CONV_2D"
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Any = None  # one of LiteRT's option objects, such as Conv2DOptionsT
    custom_code: str | None = None
    custom_options: bytes | None = None
    version: int = 1
    intermediates: list[Tensor] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.kind if self.custom_code is None else f"CUSTOM({self.custom_code})"

    @property
    def name(self) -> str:
        return self.outputs[0].name if self.outputs else ""


# Stands among an operator's inputs for an optional one that is left out, such as a bias.
ABSENT = Tensor("", "int8", (0,), data=b"")


@dataclass(eq=False, slots=True)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]  # in running order
    tensors: list[Tensor] = field(default_factory=list)  # in file order; writing appends any that are missing
    name: str | None = None

    def used_tensors(self) -> list[Tensor]:
        used = list(self.inputs)
        for operator in self.operators:
            used += (*operator.inputs, *operator.intermediates, *operator.outputs)
        return [tensor for tensor in dict.fromkeys(used + self.outputs) if tensor is not ABSENT]


@dataclass(slots=True)
class Signature:
    """The names under which a runtime offers a subgraph's inputs and outputs."""

    key: str | None
    subgraph: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False, slots=True)
class Model:
    subgraphs: list[Subgraph]
    metadata: dict[str, bytes] = field(default_factory=dict)
    signatures: list[Signature] = field(default_factory=list)
    description: str | None = None

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[0]

    def operators(self) -> Iterator[Operator]:
        for subgraph in self.subgraphs:
            yield from subgraph.operators

    def tensors(self) -> Iterator[Tensor]:
        for subgraph in self.subgraphs:
            yield from subgraph.tensors
