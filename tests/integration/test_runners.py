"""The runners for hardware that is not here: a board on a serial port, and Arm's FVP."""

import json
import os
import shlex
import subprocess
import sys
import threading
import tty
from pathlib import Path

import pytest
from click.testing import CliRunner

from farm import Farm
from farm.spec.errors import DeviceError
from farm.spec.jobs import sha256
from farm.spec.request import Model
from tests.support.fake_device import expected_outputs
from tests.support.firmware import run
from tests.support.sweeps import program, small_model
from workers.runners import fvp, serial_port

BOARD = Path(__file__).parents[1] / "support" / "board" / "main.cpp"

# The counters are from the documentation of Arm's ML Embedded Evaluation Kit (Apache-2.0), in its older form.
FVP_LOG = """\
INFO - Model INPUT tensors:
INFO - \ttensor occupies 2048 bytes with dimensions
INFO - Model OUTPUT tensors:
INFO - \ttensor occupies 4096 bytes with dimensions
INFO - Activation buffer (a.k.a tensor arena) size used: 9000
INFO - Profile for Inference:
INFO - NPU AXI0_RD_DATA_BEAT_RECEIVED beats: 628122
INFO - NPU ACTIVE cycles: 1081007
INFO - NPU IDLE cycles: 626
INFO - NPU TOTAL cycles: 1081634
INFO - Inference completed.
"""
FAKE_FVP = """#!{python}
import json, pathlib, sys
pathlib.Path({arguments!r}).write_text(json.dumps(sys.argv[1:]))
pathlib.Path("outputs.bin").write_bytes(pathlib.Path("inputs.bin").read_bytes() * 3)
print({log!r})
"""


@pytest.fixture
def folder(tmp_path):
    """As the farm gives it to a runner."""
    kept = tmp_path / "folder"
    copy = shlex.join(["sh", "-c", 'cp -r "$1" "$0"', str(kept)])
    with Farm(runner=copy, concurrency=1) as farm:
        farm.build(Model("small", small_model()), "ethos-u55-128", measure=True)
    return kept


def call(runner, *arguments, exit_code=0):
    result = CliRunner().invoke(runner.main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def board_image(folder, answer):
    (folder / "answer.inc").write_text(",".join(map(str, answer)))
    flags = "-mcpu=cortex-m55+nofp+nomve -O1 -fno-builtin -fno-exceptions -nostdlib -Wall -Wextra -Werror"
    layout = "-Wl,--section-start=.vectors=0,-Ttext=0x400,-Tdata=0x20000000,-e,start"
    sources = "-xc++", BOARD, "-xc", folder / "net_model.c"
    run(
        program("arm-none-eabi-gcc"),
        *flags.split(),
        layout,
        "-I",
        folder,
        *sources,
        "-lgcc",
        "-o",
        folder / "elf",
    )
    return folder / "elf"


@pytest.fixture
def cable():
    """The two ends of a pseudo-terminal: the board's, and the port's name."""
    board, port = os.openpty()
    tty.setraw(port)
    with os.fdopen(board, "wb", buffering=0) as wire, os.fdopen(port, "rb"):
        yield wire, os.ttyname(port)


def test_the_exports_report_comes_through_qemus_uart(folder, cable, tmp_path):
    wire, port = cable
    [right] = expected_outputs(folder)
    os.mkfifo(reset := tmp_path / "reset")
    flash = shlex.join(["sh", "-c", 'test -f "$1/net_model.h" && echo > "$0"', str(reset)])
    for answer in right, bytes([right[0] ^ 1]) + right[1:]:
        qemu = [
            program("qemu-system-arm"),
            *["-M", "mps3-an547", "-display", "none", "-nic", "none", "-serial", "stdio", "-kernel"],
        ]
        held_in_reset = ["sh", "-c", 'read line < "$0"; exec "$@"', reset, *qemu, board_image(folder, answer)]
        with subprocess.Popen(held_in_reset, stdin=subprocess.DEVNULL, stdout=wire) as board:
            try:
                printed = call(serial_port, folder, "--port", port, "--flash", flash, "--firmware", "v3")
            finally:
                board.kill()
        assert "booting" in printed
        assert (folder / "output-0.bin").read_bytes() == answer
        assert json.loads((folder / "result.json").read_text()) == {
            "source": "board",
            "npu_cycles": 5_000_000_000,
            "self_test": answer == right,
            "firmware": "v3",
        }


def test_the_serial_runner_names_what_is_wrong_with_a_board(folder, cable):
    wire, port = cable

    def complaint(port, flash="true", wait=0.2):
        return call(serial_port, folder, "--port", port, "--flash", flash, "--wait", wait, exit_code=1)

    assert "Is the board plugged in?" in complaint(folder / "no-port")
    assert "flashing command ended with exit code 1" in complaint(port, "false")
    assert "printed no report" in complaint(port)
    threading.Timer(1, wire.close).start()
    assert "was disconnected" in complaint(port, wait=60)

    begin = f"farm: begin {sha256(b'model')}".encode()
    for lines, message in [
        ([b"farm: begin 1234", b"farm: end 0"], "flashing did not take"),
        ([begin, b"farm: output"], "has hung"),
        ([begin, b"farm: output", b"farm: data \xff0", b"farm: end 0000000012345678"], "garbled"),
    ]:
        with pytest.raises(DeviceError, match=message):
            serial_port.read_report(iter(lines), sha256(b"model"), None)


def test_the_fvp_gets_arms_command_line_and_its_log_is_read(folder, tmp_path, arm_firmware):
    def run_with(log, exit_code=0):
        stand_in = tmp_path / "FVP"
        stand_in.write_text(FAKE_FVP.format(python=sys.executable, arguments=str(tmp_path / "args"), log=log))
        stand_in.chmod(0o755)
        return call(fvp, folder, "--fvp", stand_in, exit_code=exit_code)

    for log in FVP_LOG, FVP_LOG.replace("ACTIVE cycles: 1081007", "ACTIVE: 1081007 cycles"):
        run_with(log.replace("\n", "\r\n"))
        result = json.loads((folder / "result.json").read_text())
        assert (result["source"], result["npu_cycles"], result["arena_bytes"]) == ("fvp", 1081007, 9000)
        assert (folder / "output-0.bin").read_bytes() == (folder / "input-0.bin").read_bytes() * 2
    line = " ".join(json.loads((tmp_path / "args").read_text()))
    for words in "tflm-ethos-U55", "model.bin@0x90000000", "-C ethosu.num_macs=128", "@Memory:0x93000000":
        assert words in line

    # The FVP ends with 0 even when the firmware has failed.
    assert "Failed to allocate" in run_with("TFLM - Failed to allocate memory", exit_code=1)
    assert "no count" in run_with(FVP_LOG.replace("NPU ACTIVE", ""), exit_code=1)
    assert "Install Arm's FVP" in call(fvp, folder, "--fvp", tmp_path / "missing", exit_code=1)
