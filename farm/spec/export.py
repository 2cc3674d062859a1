"""What an export asks of a worker, which alone can read and run a compiled file."""

import math

from msgspec import Struct

from farm.spec.build import Shape
from farm.spec.target import Target


class ExportOptions(Struct, frozen=True, omit_defaults=True):
    file: str  # the artifact's blob
    raw: bool = False
    self_test: bool = False


class FirmwareBuild(Struct, frozen=True):
    """What C sources say of a build, beyond what its file holds."""

    artifact: str
    target: Target
    arena_bytes: int
    fast_scratch_bytes: int
    reserve_bytes: int
    input_overwritten: bool
    model_name: str = ""
    target_name: str = ""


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
    resident_bytes: int = 0
    unplanned_bytes: int = 0  # of the tensors that the runtime places by itself
