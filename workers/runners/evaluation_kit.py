"""The inference runner of Arm's ML Embedded Evaluation Kit: where its images are, and what its log says.

The images come ready-built in Arm's package mlia-ethos-u, with the runtime, CMSIS-NN and the core driver.
"""

import re
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import NamedTuple

import click

from farm.spec.errors import DeviceError
from farm.spec.jobs import sha256
from workers.npu.accelerators import ACCELERATORS, Accelerator
from workers.runners.folder import Assignment

# Where the firmware looks for the model and the inputs, end to end, and where it leaves the outputs.
MODEL_ADDRESS, INPUT_ADDRESS, OUTPUT_ADDRESS = 0x9000_0000, 0x9200_0000, 0x9300_0000
MODEL_SPACE, IO_SPACE = 32 << 20, 16 << 20

_COMPLAINT = re.compile(r"^(?:ERROR - |E[: ]|F |TFLM - ).*", re.MULTILINE)
_COMPLAINTS_SHOWN = 4  # the first name the cause, and the rest follow from it

firmware_option = click.option(
    "--firmware",
    type=click.Path(exists=True, path_type=Path),
    help="An inference runner's .axf, or a folder that has the mlia-ethos-u package unpacked. "
    "[default: the installed package]",
)


class KitLog(NamedTuple):
    output_sizes: list[int]
    arena_bytes: int | None
    npu_cycles: int | None

    def split(self, memory: bytes) -> list[bytes]:
        """The outputs, from the memory at OUTPUT_ADDRESS."""
        if len(memory) < sum(self.output_sizes):
            raise DeviceError(f"Only {len(memory):,} of {sum(self.output_sizes):,} output bytes came back.")
        starts = [sum(self.output_sizes[:index]) for index in range(len(self.output_sizes))]
        return [memory[at : at + size] for at, size in zip(starts, self.output_sizes, strict=True)]


def accelerator_for(assignment: Assignment) -> Accelerator:
    if (name := assignment.request.accelerator) not in ACCELERATORS:
        raise DeviceError(f"The request's accelerator, {name!r}, is none of {', '.join(ACCELERATORS)}.")
    return ACCELERATORS[name]


def find_image(assignment: Assignment, corstone: str, place: Path | None) -> Path:
    """The image for this model on Corstone-300, -310 or -320. `place` is the value of --firmware."""
    if len(assignment.model) > MODEL_SPACE or sum(map(len, assignment.inputs)) > IO_SPACE:
        raise DeviceError(
            f"Arm's firmware takes a model of {MODEL_SPACE >> 20} MiB and inputs of {IO_SPACE >> 20} MiB."
        )
    if place and place.is_file():
        return place
    runtime, npu = "executorch" if assignment.is_pte else "tflm", accelerator_for(assignment).family.upper()
    folder = place or _installed_images()
    images = sorted(folder.glob(f"**/inference_runner-sse-{corstone}-*-{runtime}-ethos-{npu}-*/*.axf"))
    if not images:
        raise DeviceError(f"{folder} has no {runtime} firmware for Ethos-{npu} on Corstone-{corstone}.")
    return images[-1]


def describe_image(image: Path) -> str:
    return f"{image.parent.name}/{image.name} {sha256(image.read_bytes())[:12]}"


def read_log(log: str, assignment: Assignment) -> KitLog:
    """Raises the firmware's complaints, unless it ran the whole model on the given inputs."""
    if "Inference completed" not in log or "buffer size insufficient" in log:
        raise DeviceError(f"The firmware did not run the model. {complaints(log)}")
    before, _, after = log.partition("Number of output" if assignment.is_pte else "Model OUTPUT")
    wanted, given = _tensor_sizes(before), [len(each) for each in assignment.inputs]
    if wanted != given:
        raise DeviceError(f"The model's inputs take {wanted} bytes, and the folder's have {given}.")
    # The kit has printed its counters both as "NPU ACTIVE cycles: 5" and as "NPU ACTIVE: 5 cycles".
    return KitLog(
        _tensor_sizes(after),
        _last_number(r"(?:tensor arena\) size used|Temp memory: .* Peak): (\d+)", log),
        _last_number(r"NPU ACTIVE(?: cycles)?: (\d+)", log),
    )


def complaints(log: str) -> str:
    lines = _COMPLAINT.findall(log)[:_COMPLAINTS_SHOWN] or log.strip().splitlines()[-_COMPLAINTS_SHOWN:]
    return "It said: " + " | ".join(line.strip() for line in lines) if lines else "It said nothing."


def _installed_images() -> Path:
    try:
        return Path(str(distribution("mlia-ethos-u").locate_file("mlia/resources/backends/applications")))
    except PackageNotFoundError:
        raise DeviceError(
            "Arm's firmware is not installed. Run `pip install --no-deps mlia-ethos-u`, or give --firmware."
        ) from None


def _tensor_sizes(log: str) -> list[int]:
    return [int(size) for size in re.findall(r"(?:tensor occupies|Tensor:) (\d+) bytes", log)]


def _last_number(pattern: str, log: str) -> int | None:
    return int(found[-1]) if (found := re.findall(pattern, log)) else None
