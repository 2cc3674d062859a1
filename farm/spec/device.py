"""The folder through which the farm and a runner talk. docs/boards.md describes it for runners' authors."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MODEL_FILES = ("model.tflite", "model.pte")
INPUT_FILE, OUTPUT_FILE = "input-{}.bin", "output-{}.bin"
REQUEST_FILE, RESULT_FILE = "request.json", "result.json"
C_PREFIX = "net"  # of the C export's symbols and files

RunSource = Literal["board", "fvp", "emulator"]
Count = Annotated[int, Meta(ge=0, le=2**53)]


class RunRequest(Struct, frozen=True):
    accelerator: str
    memory_mode: str
    arena_size: Count  # the C export's ARENA_SIZE; of a .pte, its scratch
    fast_scratch_size: Count = 0


class RunResult(Struct, frozen=True, omit_defaults=True):
    source: RunSource
    npu_cycles: Count | None = None  # an emulator has none
    cpu_cycles: Count | None = None
    cpu_instructions: Count | None = None
    arena_bytes: Count | None = None  # what the runtime says that it used
    self_test: bool | None = None  # whether the firmware found its outputs right
    firmware: Annotated[str, Meta(max_length=500)] | None = None
