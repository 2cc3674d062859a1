"""What `farm inspect` finds in a compiled file."""

from msgspec import Struct

from farm.spec.build import Bound, Check, Shape
from farm.spec.file_kinds import FileKind

NOT_COMPILED = (
    "The file has nothing for an Ethos-U: it is not a compiled .tflite, a .pte or Vela's raw .npz. "
    "For a source model, use `farm check`."
)


class KernelCost(Struct, frozen=True):
    """One operation of a command stream. A layer that is cut into stripes or slices has several."""

    number: int  # through all of the file's streams
    operator: str
    output_shape: Shape
    macs: int
    cycles: int  # from the end of the kernel before, so with any wait for its weights
    bound: Bound


class Inspection(Struct, frozen=True, kw_only=True):
    format: FileKind
    accelerator: str
    target: str = ""  # whose memories and clock the estimates assume
    arena_bytes: int
    fast_scratch_bytes: int
    sram_bytes: int
    flash_bytes: int
    reserve_bytes: int  # the runtime's own; for a .pte, ExecuTorch's planned memory
    streams: int
    kernels: int | None  # this and the next two are None if a stream has branches, or cannot be decoded
    cycles: int | None
    milliseconds: float | None  # the NPU's
    cpu_cycles: int | None  # None while anything is unpriced
    unpriced: tuple[str, ...]
    latency_ms: float | None = None  # the whole model's
    cpu_operators: tuple[str, ...]  # in running order
    costliest: tuple[KernelCost, ...]
    hazards: Check
    notes: tuple[str, ...]
