"""Every tensor of a TOSA graph, from Arm's reference model."""

from importlib.util import find_spec

import numpy as np

from farm.spec.errors import ModelError
from workers.npu.memory import Array
from workers.pipeline.execute.samples import Sample
from workers.pipeline.execute.tosa_native import run_graph
from workers.pipeline.formats.tosa.edit import with_outputs
from workers.pipeline.formats.tosa.read import TosaGraph
from workers.pipeline.graph.model import Tensor
from workers.sandbox import CrashError, sandboxed


def require_reference() -> None:
    if find_spec("tosa_reference_model") is None:
        raise ModelError(
            "A TOSA graph is always checked against Arm's reference model, which is not installed. Install "
            "the extra `tosa` wherever jobs run: in npu-farm's source folder, run pip install '.[tosa]'"
        )


class TosaReference:
    def __init__(self, source: TosaGraph) -> None:
        require_reference()
        graph = self._graph = source.graph
        computed = (tensor for operator in graph.operators for tensor in operator.outputs)
        self._tensors = list(
            dict.fromkeys([*graph.outputs, *(each for each in computed if each.dtype != "int48")])
        )
        self._file = with_outputs(source, self._tensors)

    def values(self, sample: Sample) -> dict[Tensor, Array] | None:
        """None if TOSA leaves the results for this input undefined, as when a sum overflows."""
        inputs = [
            np.ascontiguousarray(values, tensor.dtype).reshape(tensor.shape)
            for values, tensor in zip(sample, self._graph.inputs, strict=True)
        ]
        try:
            outputs, status, log = sandboxed(run_graph, self._file, inputs)
        except (CrashError, ValueError, RuntimeError, IndexError) as error:
            raise _invalid(str(error)) from None
        if status == "TOSA_UNPREDICTABLE":
            return None
        if status != "TOSA_VALID" or len(outputs) != len(self._tensors):
            lines = [line for line in log.splitlines() if line.strip() and not line.startswith("WARNING")]
            raise _invalid(" ".join(" ".join(lines[:2]).split())[:300] or status)
        return dict(zip(self._tensors, outputs, strict=True))


def _invalid(cause: str) -> ModelError:
    return ModelError(f"Arm's reference model refuses the TOSA graph ({cause}). Export it again.")
