"""`farm-runner-serial`: the user's command flashes a board with the C export, whose report is then read."""

import shlex
import subprocess
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import click
import serial

from farm.spec.device import C_PREFIX, RunResult
from farm.spec.errors import DeviceError
from farm.spec.jobs import sha256
from workers.linux import how_it_ended
from workers.runners.folder import Inference, folder_argument, plain_errors, read_assignment, write_inference

_MARK = b"farm: "  # starts each line of a report; farm/firmware/templates/report.c writes them
_POLL_SECONDS = 0.1


def read_report(lines: Iterator[bytes], artifact: str, firmware: str | None) -> Inference:
    """The first report on this artifact. An earlier firmware may have printed before the flashing ended."""
    report: list[bytes] = []
    other = False
    for line in lines:
        text = line.partition(_MARK)[2].strip()
        if text.startswith(b"begin "):
            other = text != f"begin {artifact}".encode()
            report = [] if other else [text]
        elif report and text.startswith(b"end "):
            if text != b"end %016x" % zlib.crc32(b"".join(report)):
                raise DeviceError("The board's report was garbled on the way. Check the cable and --baud.")
            return _inference([each.decode() for each in report], firmware)
        elif report and text:
            report.append(text)
    if other:
        raise DeviceError("The board runs another model than this one, so the flashing did not take.")
    if report:
        raise DeviceError("The board began its report and did not finish it: it has hung, or was reset.")
    raise DeviceError(f"The board printed no report. Its firmware must call {C_PREFIX}_runner's report().")


def _inference(report: list[str], firmware: str | None) -> Inference:
    outputs: list[bytearray] = []
    values = {}
    for label, _, value in (line.partition(" ") for line in report):
        values[label] = value
        if label == "output":
            outputs.append(bytearray())
        elif label == "data":
            outputs[-1] += bytes.fromhex(value)
    if values["self-test"] == "error":
        raise DeviceError("The board could not allocate the model's tensors, or its inference failed.")
    cycles, passed = int(values["npu-cycles"], 16), values["self-test"] == "pass"
    return Inference([*map(bytes, outputs)], RunResult("board", cycles, self_test=passed, firmware=firmware))


def _lines(port: serial.Serial, pending: bytes, seconds: float) -> Iterator[bytes]:
    """Until the report has not grown for this long. The firmware's other lines go to the job's log."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        *lines, pending = (pending + _read(port)).split(b"\n")
        for line in lines:
            if _MARK + b"data " in line:
                deadline = time.monotonic() + seconds
            else:
                click.echo(line.decode(errors="replace").rstrip())
            yield line


def _read(port: serial.Serial) -> bytes:
    try:
        return port.read(port.in_waiting or 1)
    except OSError as error:
        raise DeviceError(f"The board at {port.name} was disconnected: {error}") from None


def _open(name: str, baud: int, seconds: float) -> serial.Serial:
    """A USB port is away for a moment after a reset."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return serial.Serial(name, baud, timeout=_POLL_SECONDS, exclusive=True)
        except serial.SerialException as error:
            if time.monotonic() >= deadline:
                raise DeviceError(f"Cannot open {name}. Is the board plugged in? {error}") from None
            time.sleep(_POLL_SECONDS)


def _flash(command: list[str], folder: Path, port: serial.Serial | None = None) -> bytes:
    """Returns what the board printed meanwhile, which may be more than the port can hold."""
    printed = bytearray()
    with subprocess.Popen([*command, folder], stdin=subprocess.DEVNULL) as flashing:
        while port and flashing.poll() is None:
            printed += _read(port)
    if flashing.returncode:
        raise DeviceError(f"The flashing command ended with {how_it_ended(flashing.returncode)}.")
    return bytes(printed)


@click.command()
@folder_argument
@click.option("--port", "name", required=True, metavar="DEVICE", help="Such as /dev/ttyACM0.")
@click.option(
    "--flash",
    required=True,
    type=shlex.split,
    metavar="COMMAND",
    help="Builds the firmware, flashes it and starts it. It is given FOLDER, which holds the C export.",
)
@click.option("--baud", type=click.IntRange(1), default=115_200, show_default=True)
@click.option(
    "--wait", type=click.FloatRange(0), default=30, show_default=True, help="Seconds to wait for the report."
)
@click.option("--open-late", is_flag=True, help="Open the port after flashing, if that uses or resets it.")
@click.option("--firmware", metavar="TEXT", help="A name or a version to keep with each count.")
def main(
    folder: Path, name: str, flash: list[str], baud: int, wait: float, open_late: bool, firmware: str | None
) -> None:
    """Flash a board with the C export in FOLDER, and read its self-test and its NPU's cycles."""
    with plain_errors():
        artifact = sha256(read_assignment(folder).model)
        if not (folder / f"{C_PREFIX}_model.c").is_file():
            raise DeviceError(f"{folder} holds no C export, which only a .tflite build has.")
        if open_late:
            _flash(flash, folder)
        with _open(name, baud, wait if open_late else 0) as port:
            early = b"" if open_late else _flash(flash, folder, port)
            write_inference(folder, read_report(_lines(port, early, wait), artifact, firmware))


if __name__ == "__main__":
    main()
