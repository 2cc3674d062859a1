"""QEMU's Cortex-M55 board, halted, with its memory mapped here and its core under a debugger."""

import json
import mmap
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from shutil import which

import numpy as np
from numpy.typing import NDArray

from farm.spec.errors import DeviceError
from workers.linux import die_with_parent

QEMU = "qemu-system-arm"
STACK, LINK, PC = 13, 14, 15  # registers
THUMB = 1  # the low bit of a code address
_DDR_ADDRESS, _DDR_SIZE = 0x6000_0000, 2 << 30  # the board has no other size; its file is sparse


class Emulator:
    """Speaks GDB's remote protocol to the core, and QMP to the machine."""

    def __init__(self, debugger: socket.socket, monitor: socket.socket, folder: Path) -> None:
        self._debugger, self._monitor, self._folder = debugger, monitor, folder
        self._received = b""
        self._breakpoints: set[int] = set()
        with (folder / "ddr").open("r+b") as file:
            self._ddr = np.frombuffer(mmap.mmap(file.fileno(), _DDR_SIZE), np.uint8)
        self._ask("qXfer:features:read:target.xml:0,fff")  # QEMU gives single registers only after this

    def memory(self, address: int, size: int) -> NDArray[np.uint8]:
        return self._ddr[address - _DDR_ADDRESS :][:size]

    def load(self, address: int, data: bytes) -> None:
        self.memory(address, len(data))[:] = np.frombuffer(data, np.uint8)

    def uart(self) -> str:
        return (self._folder / "uart").read_text(errors="replace")

    def register(self, number: int) -> int:
        return int.from_bytes(bytes.fromhex(self._ask(f"p{number:x}")), "little")

    def set_registers(self, values: dict[int, int]) -> None:
        for number, value in values.items():
            self._ask(f"P{number:x}={value.to_bytes(4, 'little').hex()}")

    def set_word(self, address: int, value: int) -> None:
        """Anywhere that the core can reach."""
        self._ask(f"M{address:x},4:{value.to_bytes(4, 'little').hex()}")

    def add_breakpoint(self, address: int) -> None:
        self._breakpoints.add(address)
        self._ask(f"Z0,{address:x},2")

    def resume(self) -> int:
        """Run to the next breakpoint, and give its address."""
        if self.register(PC) in self._breakpoints:
            self._ask("s")  # a step ignores breakpoints
        self._ask("c")
        return self.register(PC)

    def call(self, function: int, argument: int) -> None:
        """From a breakpoint at the start of a function, run another function and come back."""
        saved = {number: self.register(number) for number in (0, 1, 2, 3, LINK, PC)}
        self.set_registers({0: argument, LINK: saved[PC] | THUMB, PC: function})
        if self.resume() != saved[PC]:
            raise DeviceError("The firmware crashed in the NPU's interrupt handler.")
        self.set_registers(saved)

    def instructions(self) -> int:
        """How many the core has executed, if it was started to count them."""
        self._monitor.sendall(b'{"execute": "qmp_capabilities"}{"execute": "query-replay", "id": 1}')
        with self._monitor.makefile() as lines:
            return int(next(each for each in map(json.loads, lines) if "id" in each)["return"]["icount"])

    def _ask(self, command: str) -> str:
        try:
            self._debugger.sendall(f"+${command}#{sum(command.encode()) % 256:02x}".encode())
            while b"#" not in self._received[:-2]:  # a reply is $TEXT#xx
                if not (more := self._debugger.recv(4096)):
                    raise ConnectionError
                self._received += more
        except ConnectionError:
            errors = (self._folder / "errors").read_text(errors="replace").strip().splitlines()
            raise DeviceError(f"QEMU stopped. {' '.join(errors[:2])}") from None
        reply, _, rest = self._received.partition(b"#")
        self._received = rest[2:]
        return reply.partition(b"$")[2].decode()


@contextmanager
def start_emulator(image: Path, counting: bool) -> Iterator[Emulator]:
    if not which(QEMU):
        raise DeviceError(f"{QEMU} is not installed. On Debian and Ubuntu, its package has that name.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="farm-qemu-")))
        with (folder / "ddr").open("wb") as file:
            file.truncate(_DDR_SIZE)
        (debugger, debuggee), (monitor, monitored) = (
            map(stack.enter_context, socket.socketpair()) for _ in range(2)
        )
        options = (
            "-machine mps3-an547,memory-backend=ddr -display none -nic none -serial file:uart -S "
            f"-object memory-backend-file,id=ddr,size={_DDR_SIZE},mem-path=ddr,share=on "
            f"-chardev socket,id=gdb,fd={debuggee.fileno()} -gdb chardev:gdb "
            f"-chardev socket,id=qmp,fd={monitored.fileno()} -mon qmp,mode=control "
            + ("-icount shift=0,sleep=off" if counting else "")
        )
        qemu = stack.enter_context(
            subprocess.Popen(
                [QEMU, *options.split(), "-kernel", image.resolve()],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stderr=stack.enter_context((folder / "errors").open("wb")),
                pass_fds=(debuggee.fileno(), monitored.fileno()),
                preexec_fn=die_with_parent,
            )
        )
        stack.callback(qemu.kill)
        debuggee.close()  # so that QEMU's end is seen
        monitored.close()
        yield Emulator(debugger, monitor, folder)
