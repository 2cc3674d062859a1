"""Run a model on LiteRT's reference kernels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from farm.spec.errors import ModelError
from workers.pipeline.verify.samples import Array, Sample, TensorSpec


class CannotRunError(ModelError):
    """The reference kernels refuse this model."""


class Reference:
    """One loaded model. Its state carries over from each invocation to the next."""

    def __init__(self, model: bytes, keep_tensors: bool = False) -> None:
        """With `keep_tensors`, `tensor` can read intermediate results too."""
        with _refusals():
            self._interpreter = Interpreter(
                model_content=model,
                experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
                experimental_preserve_all_tensors=keep_tensors,
            )
            self._interpreter.allocate_tensors()
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()

    @property
    def input_specs(self) -> list[TensorSpec]:
        return [_spec(details) for details in self._inputs]

    def invoke(self, sample: Sample) -> list[Array]:
        with _refusals():
            for details, values in zip(self._inputs, sample, strict=True):
                self._interpreter.set_tensor(details["index"], values)
            self._interpreter.invoke()
        return [self.tensor(details["index"]) for details in self._outputs]

    def tensor(self, index: int) -> Array:
        """A copy of a tensor of the first subgraph, as the last invocation left it."""
        with _refusals():
            values: Array = self._interpreter.get_tensor(index)
        return values


def run_model(model: bytes, samples: Sequence[Sample]) -> list[list[Array]]:
    """The outputs of one invocation for each sample, in turn."""
    reference = Reference(model)
    return [reference.invoke(sample) for sample in samples]


def _spec(details: dict[str, Any]) -> TensorSpec:
    return TensorSpec(tuple(details["shape"].tolist()), np.dtype(details["dtype"]), *details["quantization"])


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise CannotRunError(" ".join(str(error).split())) from error
