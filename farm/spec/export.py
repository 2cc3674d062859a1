"""What an export asks of a worker, which alone can read and run a compiled file."""

import math
from typing import Literal

from msgspec import Struct

from farm.spec.build import Shape

Format = Literal["tflite", "raw", "c", "source"]
# What each adds to the model's name.
FORMATS: dict[Format, str] = {
    "tflite": "_vela.tflite",
    "raw": "_vela.npz",
    "c": "_model.c",
    "source": ".tflite",
}


class ExportOptions(Struct, frozen=True, omit_defaults=True):
    file: str  # the artifact's blob
    raw: bool = False
    self_test: bool = False


class IoTensor(Struct, frozen=True):
    name: str
    shape: Shape
    dtype: str  # numpy's name
    width: int  # the bytes of one value
    scale: float  # 0 when it is not quantised
    zero_point: int
    values: bytes | None = None  # the self-test's
    tolerance: float = 0.0  # how far a right output may be from those values

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.width


class Exported(Struct, frozen=True):
    operators: tuple[str, ...]  # TFLite's names, and the codes of custom operators
    inputs: tuple[IoTensor, ...]
    outputs: tuple[IoTensor, ...]
    runtime_bytes: int  # the estimate of what TensorFlow Lite Micro adds to the arena
    resource_variables: int
    needs_full_plan: bool  # the runtime must honour the planned places of variables and of later subgraphs
    raw: str | None = None  # a blob in Vela's .npz format
