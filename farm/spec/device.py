"""Runs on a device, and the folder through which the farm and a runner talk, as docs/boards.md has it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from farm.spec.build import Check, Estimator
from farm.spec.export import FirmwareBuild
from farm.spec.verdict import Finding

MODEL_FILES = TFLITE_FILE, PTE_FILE = "model.tflite", "model.pte"
INPUT_FILE, OUTPUT_FILE = "input-{}.bin", "output-{}.bin"
REQUEST_FILE, RESULT_FILE = "request.json", "result.json"
C_PREFIX = "net"  # of the C export's symbols and files

RunSource = Literal["board", "fvp", "emulator"]
PLACES: dict[RunSource, str] = {"board": "on the board", "fvp": "on the FVP", "emulator": "in the emulator"}
DEVICE_CHECK = "device"  # the name under which wrong outputs withhold a file
Count = Annotated[int, Meta(ge=0, le=2**53)]


class RunRequest(Struct, frozen=True):
    accelerator: str
    memory_mode: str
    arena_size: Count  # the C export's ARENA_SIZE; of a .pte, its scratch
    fast_scratch_size: Count = 0
    resource_variables: Count = 0


class RunResult(Struct, frozen=True, omit_defaults=True):
    source: RunSource
    npu_cycles: Count | None = None  # an emulator has none
    cpu_cycles: Count | None = None
    cpu_instructions: Count | None = None
    arena_bytes: Count | None = None  # what the runtime says that it used
    self_test: bool | None = None  # whether the firmware found its outputs right
    firmware: Annotated[str, Meta(max_length=500)] | None = None


class Subject(Struct, frozen=True):
    """A build to run, and the cycles that it is expected to take."""

    build: FirmwareBuild
    cycles: int
    cycles_by: Estimator


class MeasureOptions(Struct, frozen=True, omit_defaults=True):
    subject: Subject
    occasion: str  # differs for each request, so that each gives a sample
    clear: bool = False


class RunArgs(Struct, frozen=True):
    subject: Subject
    exported: str  # a blob, with the self-test
    occasion: str


class DeviceRun(Struct, frozen=True):
    subject: Subject
    result: RunResult
    difference: str | None  # from the simulator's outputs

    @property
    def finding(self) -> Finding:
        build, place = self.subject.build, PLACES[self.result.source]
        reason = f"When it ran {place}, {self.difference or 'its outputs were right'}."
        check = Check("fail" if self.difference else "pass", reason)
        return Finding(build.artifact, DEVICE_CHECK, check, target=build.target)
