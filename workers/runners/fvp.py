"""`farm-runner-fvp`: Arm's firmware on a Corstone Fixed Virtual Platform, which models the NPU's timing.

The options are those that Arm's ML Inference Advisor gives, with the kit's own for inputs and outputs.
"""

import subprocess
import tempfile
from pathlib import Path
from shutil import which

import click

from farm.spec.device import RunResult
from farm.spec.errors import DeviceError
from workers.linux import how_it_ended
from workers.runners import evaluation_kit as kit
from workers.runners.folder import (
    Assignment,
    Inference,
    folder_argument,
    plain_errors,
    read_assignment,
    write_inference,
)

_PROGRAMS = {
    ("300", "u55"): "FVP_Corstone_SSE-300_Ethos-U55",
    ("300", "u65"): "FVP_Corstone_SSE-300_Ethos-U65",
    ("310", "u55"): "FVP_Corstone_SSE-310",
    ("310", "u65"): "FVP_Corstone_SSE-310_Ethos-U65",
    ("320", "u85"): "FVP_Corstone_SSE-320",
}
_BOARD_SETTINGS = (
    "telnetterminal0.start_telnet=0",
    "uart0.out_file=-",
    "uart0.shutdown_on_eot=1",
    "visualisation.disable-visualisation=1",
)


def run_on_fvp(
    assignment: Assignment, corstone: str | None, program: str | None, firmware: Path | None
) -> Inference:
    accelerator = kit.accelerator_for(assignment)
    corstone = corstone or ("320" if accelerator.family == "u85" else "300")
    if (corstone, accelerator.family) not in _PROGRAMS:
        raise DeviceError(f"Corstone-{corstone} has no {accelerator.name}.")
    program = program or _PROGRAMS[corstone, accelerator.family]
    if not (found := which(program)):
        raise DeviceError(f"{program} was not found. Install Arm's FVP, and name its program with --fvp.")
    image = kit.find_image(assignment, corstone, firmware)
    with tempfile.TemporaryDirectory(prefix="farm-fvp-") as name:
        folder = Path(name)
        (folder / "model.bin").write_bytes(assignment.model)
        (folder / "inputs.bin").write_bytes(b"".join(assignment.inputs))
        done = subprocess.run(
            [Path(found).absolute(), "-a", image.resolve(), *_options(corstone, accelerator.macs)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        text = done.stdout.decode(errors="replace")
        if done.returncode:
            raise DeviceError(f"The FVP ended with {how_it_ended(done.returncode)}. {kit.complaints(text)}")
        log = kit.read_log(text, assignment)
        outputs = log.split((folder / "outputs.bin").read_bytes())
    if log.npu_cycles is None:
        raise DeviceError("The firmware printed no count of the NPU's active cycles.")
    described = f"{kit.describe_image(image)} on {Path(program).name}"
    return Inference(
        outputs, RunResult("fvp", log.npu_cycles, arena_bytes=log.arena_bytes, firmware=described)
    )


def _options(corstone: str, macs: int) -> list[str]:
    if corstone == "320":
        board, core = "mps4_board", "mps4_board.subsystem.cpu0"
        settings = [f"mps4_board.subsystem.ethosu.num_macs={macs}", "vis_hdlcd.disable_visualisation=1"]
    else:
        board, core, settings = "mps3_board", "cpu0", [f"ethosu.num_macs={macs}"]
    settings += [f"{board}.{setting}" for setting in _BOARD_SETTINGS]
    return [
        *("--data", f"model.bin@{kit.MODEL_ADDRESS:#x}", "--data", f"inputs.bin@{kit.INPUT_ADDRESS:#x}"),
        *("--dump", f"{core}=outputs.bin@Memory:{kit.OUTPUT_ADDRESS:#x},{kit.IO_SPACE:#x}"),
        *(word for setting in settings for word in ("-C", setting)),
    ]


@click.command()
@folder_argument
@kit.firmware_option
@click.option("--fvp", "program", help="The FVP's program. [default: Arm's name for it, on the PATH]")
@click.option(
    "--corstone", type=click.Choice(["300", "310", "320"]), help="[default: 320 for Ethos-U85, or else 300]"
)
def main(folder: Path, firmware: Path | None, program: str | None, corstone: str | None) -> None:
    """Run the model in FOLDER in Arm's firmware on a Corstone FVP, and report the NPU's active cycles."""
    with plain_errors():
        write_inference(folder, run_on_fvp(read_assignment(folder), corstone, program, firmware))


if __name__ == "__main__":
    main()
