"""`farm-runner-qemu`: Arm's firmware on QEMU, which has no NPU, so our simulator plays that part.

The runtime and the driver are real, and get exactly the memory that the request names. The driver's
registers are a page of plain memory. When it waits for the NPU, the stream that it started is simulated.
"""

import struct
from itertools import pairwise
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from farm.spec.device import RunResult
from farm.spec.errors import DeviceError
from workers.npu.decode import decode
from workers.npu.errors import NpuError
from workers.npu.rounding import round_up
from workers.npu.simulator import simulate
from workers.runners import evaluation_kit as kit
from workers.runners.emulator import LINK, PC, STACK, THUMB, Emulator, start_emulator
from workers.runners.folder import (
    Assignment,
    Inference,
    folder_argument,
    plain_errors,
    read_assignment,
    write_inference,
)
from workers.runners.symbols import read_symbols

# ExecuTorch's firmware takes its scratch from the first of these. The rest lie where no image has anything.
_POOL, _ARENA, _FAST_SCRATCH, _REGISTERS = 0x9400_0000, 0x9700_0000, 0x9C00_0000, 0x9F00_0000
_MAX_ARENA, _MAX_FAST_SCRATCH = 32 << 20, 32 << 20
_MARGIN = 4096  # on each side of the arena, to catch stray writes
_RUBBISH = 0xA5  # memory does not start as zeros on a board

# The NPU's registers, as indices of 32-bit words. Each region's base takes two.
_ID, _STATUS, _CMD, _QBASE, _QSIZE, _PROT, _CONFIG, _BASEP = 0, 1, 2, 4, 8, 9, 10, 32
_IDS = {"u55": 0x1010_4001, "u65": 0x1006_6001}
_REGION_COUNT = 8
_PRIVILEGED, _RUN, _ENDED_WITH_IRQ = 0x1, 0x1, 0x22  # in PROT, CMD and STATUS

_CREATE_ALLOCATOR = "_ZN6tflite14MicroAllocator6CreateEPhjNS_17MemoryPlannerTypeE"
_CREATE_INTERPRETER = (
    "_ZN6tflite16MicroInterpreterC1EPKNS_5ModelERKNS_15MicroOpResolverEPNS_14MicroAllocatorE"
    "PNS_22MicroResourceVariablesEPNS_22MicroProfilerInterfaceE"
)
# A MicroResourceVariables: where its records are, how many there may be, and how many there are.
_VARIABLES, _VARIABLE_BYTES = struct.Struct("<3I4x"), 20
_INVOKE = ("_ZN3arm3app3fwk4tflm9TflmModel12RunInferenceEv", "_ZN3arm3app3fwk2et7EtModel12RunInferenceEv")
_AFTER_OPERATOR = "_ZN6tflite14MicroAllocator20ResetTempAllocationsEv"
_FINISHED, _CRASHED = "hal_platform_release", ("DefaultHandler", "_exit")
_NEEDED = {"ethosu_init", "ethosu_semaphore_take", "ethosu_irq_handler", "ethosu_drv", _FINISHED}


def run_in_qemu(
    assignment: Assignment, *, count_instructions: bool = False, firmware: Path | None = None
) -> Inference:
    """One inference. Its instruction count is the Cortex-M55's, over the runtime's `Invoke()`.

    Arm built its U55 image without optimisation, so count a model that has no NPU part with a U65 request.
    """
    request = assignment.request
    if kit.accelerator_for(assignment).family not in _IDS:
        raise DeviceError("Arm's firmware for Ethos-U85 is for Corstone-320, which QEMU does not have.")
    if request.arena_size > _MAX_ARENA or request.fast_scratch_size > _MAX_FAST_SCRATCH:
        raise DeviceError(
            f"This runner has an arena of {_MAX_ARENA >> 20} MiB and a fast scratch of "
            f"{_MAX_FAST_SCRATCH >> 20} MiB at most."
        )
    image = kit.find_image(assignment, "300", firmware)
    symbols = read_symbols(image)
    needed = _NEEDED | ({_INVOKE[1]} if assignment.is_pte else {_INVOKE[0], _CREATE_ALLOCATOR})
    if missing := needed - symbols.keys():
        raise DeviceError(f"{image} is not Arm's inference runner for this model: it lacks {min(missing)}.")
    with start_emulator(image, count_instructions) as emulator:
        wiring = _Wiring(emulator, symbols, assignment)
        wiring.run(count_instructions)
        log = kit.read_log(emulator.uart(), assignment)
        outputs = log.split(emulator.memory(kit.OUTPUT_ADDRESS, sum(log.output_sizes)).tobytes())
    result = RunResult(
        "emulator",
        cpu_instructions=wiring.instructions,
        arena_bytes=log.arena_bytes,
        firmware=kit.describe_image(image),
    )
    return Inference(outputs, result)


def instructions_by_operator(assignment: Assignment) -> list[int]:
    """For a .tflite with one subgraph. The first operator's count includes the start of `Invoke()`."""
    image = kit.find_image(assignment, "300", None)
    with start_emulator(image, counting=True) as emulator:
        wiring = _Wiring(emulator, read_symbols(image), assignment)
        wiring.run(counting=True, by_operator=True)
        kit.read_log(emulator.uart(), assignment)
    return [end - start for start, end in pairwise([0, *wiring.operator_ends])]


class _Wiring:
    """Stands between the firmware and the hardware that QEMU lacks, at breakpoints."""

    def __init__(self, emulator: Emulator, symbols: dict[str, int], assignment: Assignment) -> None:
        self._emulator, self._symbols, self._request = emulator, symbols, assignment.request
        self._accelerator = kit.accelerator_for(assignment)
        self._stops: dict[int, str] = {}
        self.instructions: int | None = None
        self.operator_ends: list[int] = []
        arena = _POOL if assignment.is_pte else _ARENA
        self._memories = {
            kit.MODEL_ADDRESS: len(assignment.model),
            _FAST_SCRATCH: self._request.fast_scratch_size,
            arena: self._request.arena_size,
        }
        emulator.load(kit.MODEL_ADDRESS, assignment.model)
        emulator.load(kit.INPUT_ADDRESS, b"".join(assignment.inputs))
        emulator.memory(_ARENA - _MARGIN, self._request.arena_size + 2 * _MARGIN)[:] = _RUBBISH
        for start in arena, _FAST_SCRATCH:
            emulator.memory(start, self._memories[start])[:] = _RUBBISH
        count = self._request.resource_variables
        table_bytes = _VARIABLES.size + round_up(count * _VARIABLE_BYTES, 16) if count else 0
        self._variables = _ARENA + max(self._request.arena_size - table_bytes, 0)
        self._registers = emulator.memory(_REGISTERS, 4096).view(np.uint32)
        identity = _IDS[self._accelerator.family], _PRIVILEGED, self._accelerator.config_word
        self._registers[[_ID, _PROT, _CONFIG]] = identity

    def run(self, counting: bool, by_operator: bool = False) -> None:
        emulator, request = self._emulator, self._request
        hooked = "verify_platform", "ethosu_init", "ethosu_semaphore_take", _CREATE_ALLOCATOR, _FINISHED
        for name in self._symbols.keys() & {
            *hooked,
            _CREATE_INTERPRETER,
            *_CRASHED,
            *(_INVOKE if counting else ()),
        }:
            self._stop_at(self._symbols[name], name)
        started = 0
        while (stop := self._stops.get(emulator.resume())) != _FINISHED:
            if stop == "verify_platform":  # it asks for Arm's own FPGA image or FVP
                emulator.set_registers({0: 0, PC: emulator.register(LINK) & ~THUMB})
            elif stop == "ethosu_init":
                fast = request.fast_scratch_size
                emulator.set_registers({1: _REGISTERS, 2: _FAST_SCRATCH if fast else 0, 3: fast})
            elif stop == _CREATE_ALLOCATOR:
                emulator.set_registers({0: _ARENA, 1: self._variables - _ARENA})
            elif stop == _CREATE_INTERPRETER:
                self._give_variables()
            elif stop == "ethosu_semaphore_take":
                self._serve_driver()
            elif stop in _INVOKE:
                started = emulator.instructions()
                self._stop_at(emulator.register(LINK) & ~THUMB, "return")
                if by_operator:
                    self._stop_at(self._symbols[_AFTER_OPERATOR], _AFTER_OPERATOR)
            elif stop == _AFTER_OPERATOR:
                self.operator_ends.append(emulator.instructions() - started)
            elif stop == "return":
                self.instructions = emulator.instructions() - started
            else:
                raise DeviceError(f"The firmware crashed. {kit.complaints(emulator.uart())}")
        for margin in _ARENA - _MARGIN, _ARENA + request.arena_size:
            if (emulator.memory(margin, _MARGIN) != _RUBBISH).any():
                raise DeviceError(f"The firmware wrote outside its arena of {request.arena_size:,} bytes.")

    def _stop_at(self, address: int, name: str) -> None:
        self._stops[address] = name
        self._emulator.add_breakpoint(address)

    def _give_variables(self) -> None:
        """The firmware has the kernels for resource variables, but no table. It goes at the arena's end."""
        if count := self._request.resource_variables:
            table = self._variables
            self._emulator.memory(table, _ARENA + self._request.arena_size - table)[:] = 0
            self._emulator.load(table, _VARIABLES.pack(table + _VARIABLES.size, count, 0))
            self._emulator.set_word(self._emulator.register(STACK), table)  # the fifth argument

    def _serve_driver(self) -> None:
        registers = self._registers
        if not registers[_CMD] & _RUN:
            return  # it waits for a free NPU, not for a stream
        stream = self._memory_from(int(registers[_QBASE]))[: registers[_QSIZE]].tobytes()
        regions = {
            region: self._memory_from(int(registers[_BASEP + 2 * region])) for region in range(_REGION_COUNT)
        }
        try:
            simulate(decode(stream, self._accelerator), self._accelerator, regions)
        except NpuError as error:
            raise DeviceError(f"The simulator cannot run the stream that the driver gave: {error}.") from None
        registers[_STATUS] = _ENDED_WITH_IRQ
        self._emulator.call(self._symbols["ethosu_irq_handler"], self._symbols["ethosu_drv"])

    def _memory_from(self, address: int) -> NDArray[np.uint8]:
        """As far as the end of the memory that the address is in. The model is in flash, so read-only."""
        ends = (start + size for start, size in self._memories.items() if start <= address < start + size)
        memory = self._emulator.memory(address, next(ends, address) - address)
        memory.flags.writeable = address >= _POOL
        return memory


@click.command()
@folder_argument
@kit.firmware_option
@click.option(
    "--count-instructions", is_flag=True, help="Report the CPU's instructions, which are not cycles."
)
def main(folder: Path, firmware: Path | None, count_instructions: bool) -> None:
    """Run the model in FOLDER in Arm's firmware on QEMU, with a simulated NPU. It gives no NPU cycles."""
    with plain_errors():
        assignment = read_assignment(folder)
        inference = run_in_qemu(assignment, count_instructions=count_instructions, firmware=firmware)
        write_inference(folder, inference)


if __name__ == "__main__":
    main()
