"""Seed faults into a compiled file, and judge them by means other than the checks under test."""

import struct
from collections import deque
from dataclasses import replace
from itertools import islice, product

import numpy as np

from workers.npu.commands import Dma, Kernel, Kind, Storage
from workers.npu.decode import read_commands
from workers.npu.errors import NpuError
from workers.npu.registers import REGISTERS
from workers.npu.weights.order import WeightLayout
from workers.npu.weights.scales import RECORD_SIZE
from workers.pipeline.execute.device import Device, Watcher
from workers.pipeline.execute.samples import TensorSpec, seeded_samples
from workers.pipeline.formats.images import read_image

KINDS = ("weight", "bias", "scale", "address", "padding", "wait", "blockdep", "block", "resend")
ALWAYS_HARMFUL = ("block", "resend")  # they break the hardware's rules by construction
_ADDRESSES = ("IFM_BASE0", "IFM_BASE2", "IFM2_BASE0", "OFM_BASE0", "OFM_BASE2", "DMA0_SRC", "DMA0_DST")
_PADDING = ("IFM_PAD_TOP", "IFM_PAD_LEFT", "IFM_PAD_BOTTOM", "IFM_PAD_RIGHT")


class Patcher:
    """Changes the bytes of a file with one ethos-u operator, and moves none."""

    def __init__(self, file):
        self.file = file
        (self.stream,) = read_image(file).streams.values()
        self.accelerator = self.stream.payload.accelerator
        self.kernels = [each for each in self.stream.commands if isinstance(each, Kernel)]

    def commands(self, *names):
        """The word offset, name and value of each command with one of these names."""
        commands = read_commands(self.stream.payload.commands, self.accelerator)
        return [command for command in commands if command[1] in names]

    def with_command(self, offset, name, value=0):
        words = REGISTERS[self.accelerator.family][name].words(value)
        start = self.file.index(self.stream.payload.commands) + 4 * offset
        return self._with_bytes(start, struct.pack(f"<{len(words)}I", *words))

    def without_wait(self, offset):
        return self.without_command(offset, "OP_DMA_WAIT")

    def without_command(self, offset, name):
        table = REGISTERS[self.accelerator.family]
        idle = table["OP_PMU_MASK"].words() * len(table[name].words())
        start = self.file.index(self.stream.payload.commands) + 4 * offset
        return self._with_bytes(start, struct.pack(f"<{len(idle)}I", *idle))

    def with_flipped_bit(self, kernel, span, byte, bit):
        """The span may be a buffer that a DMA has filled from the constants."""
        address = span.address + byte
        if span.region:
            dma = next(
                each
                for each in reversed(self.stream.commands)
                if isinstance(each, Dma)
                and each.offset < kernel.offset
                and each.destination.region == span.region
                and 0 <= address - each.destination.address < each.length
            )
            address += dma.source.address - dma.destination.address
        position = self.file.index(self.stream.constants) + address
        return self._with_bytes(position, bytes([self.file[position] ^ 1 << bit]))

    def _with_bytes(self, position, data):
        return self.file[:position] + data + self.file[position + len(data) :]


def seed_fault(file, kind, random):
    """The file with one fault of this kind, or None if it has no place for one."""
    patcher = Patcher(file)
    if kind in ("weight", "bias", "scale"):
        return _seed_in_constants(patcher, kind, random)
    if kind in ALWAYS_HARMFUL:
        return (
            _seed_huge_block(patcher, random) if kind == "block" else _drop_resent_register(patcher, random)
        )
    names = {"address": _ADDRESSES, "padding": _PADDING, "wait": ("OP_DMA_WAIT", "OP_KERNEL_WAIT")}
    highest = patcher.accelerator.max_blockdep
    commands = patcher.commands(*names.get(kind, ["BLOCKDEP"]))
    if kind == "blockdep":
        commands = [command for command in commands if command[2] < highest]
    if not commands:
        return None
    offset, name, value = random.choice(commands)
    if kind == "wait":
        return patcher.without_wait(offset)
    if kind == "blockdep":
        return patcher.with_command(offset, name, random.randint(value + 1, highest))
    return patcher.with_command(offset, name, value ^ (1 << random.randrange(11) if kind == "address" else 1))


def _seed_huge_block(patcher, random):
    """The largest rows and columns that the registers hold: their sums alone exceed any part's memory."""
    table, places, start = REGISTERS[patcher.accelerator.family], [], 0
    writes = patcher.commands("OFM_BLK_HEIGHT", "OFM_BLK_WIDTH")
    for kernel in patcher.kernels:
        own = [each for each in writes if start <= each[0] < kernel.offset]
        places += [own] if len(own) == 2 and kernel.kind is not Kind.ELEMENTWISE else []
        start = kernel.offset
    if not places:
        return None
    for offset, name, _ in random.choice(places):
        patcher = Patcher(patcher.with_command(offset, name, table[name].pack(**table[name].unpack(-1))))
    return patcher.file


def resent_registers(patcher):
    """The offset and name of each command that sets a register to the value that it already has."""
    values, found = {}, []
    for offset, name, value in read_commands(patcher.stream.payload.commands, patcher.accelerator):
        if values.get(name) == value and not name.startswith("OP_"):
            found.append((offset, name))
        values[name] = value
    return found


def _drop_resent_register(patcher, random):
    """Vela repeats a value only around a chain."""
    places = resent_registers(patcher)
    return patcher.without_command(*random.choice(places)) if places else None


def _seed_in_constants(patcher, kind, random):
    kernel = random.choice([each for each in patcher.kernels if each.weights])
    if kind == "weight":
        span = random.choice(kernel.weights)
        return patcher.with_flipped_bit(kernel, span, random.randrange(span.length), random.randrange(8))
    record = RECORD_SIZE * random.randrange(kernel.shape.depth // len(kernel.scales) or 1)
    multiplier = 4 if patcher.accelerator.family == "u85" else 5
    byte = random.randrange(2) if kind == "bias" else multiplier + random.randrange(2, 4)
    return patcher.with_flipped_bit(kernel, kernel.scales[0], record + byte, random.randrange(7))


class _Digest(Watcher):
    def __init__(self):
        self.hashes = []

    def kernel(self, number, values):
        self.hashes.append(hash(values.tobytes()))


def behaviour(file, late=None):
    """All that the file computes on seven inputs, or None if it cannot run.

    With `late`, every Dma or every Kernel runs as late as the waits allow.
    """
    try:
        program = read_image(file)
        streams = {operator: replace(stream) for operator, stream in program.streams.items()}
        for stream in streams.values():
            vars(stream)["commands"] = list(_delayed(stream.commands, late))
        device, digest = Device(replace(program, streams=streams)), _Digest()
        specs = [TensorSpec.of(tensor) for tensor in program.model.main.inputs]
        for sample in seeded_samples(specs, random=4, seed=1000):
            digest.hashes += [hash(each.tobytes()) for each in device.invoke(sample, digest)]
    except NpuError:
        return None
    return digest.hashes


def _delayed(commands, late):
    held = deque()
    for command in commands:
        if type(command) is late:
            held.append(command)
            room = 2 if late is Kernel else len(held)
        elif isinstance(command, Dma | Kernel):
            yield command
            continue
        else:
            room = command.outstanding if command.for_dma == (late is Dma) else len(held)
        while len(held) > room:
            yield held.popleft()
    yield from held


def outruns_previous_kernel(file):
    """Whether some BLOCKDEP lets a job read a block that may not be written yet, address by address."""
    patcher, previous = Patcher(file), None
    for kernel in patcher.kernels:
        if previous and _outruns(kernel, previous, patcher.accelerator):
            return True
        previous = kernel if kernel.ofm.storage is Storage.MEMORY else previous
    return False


def _outruns(kernel, previous, accelerator):
    if not kernel.blockdep:
        return False
    written = addresses(previous.ofm)
    blocks = [written[block] for block in _blocks(previous)[::-1][: kernel.blockdep]]
    for feature_map in kernel.inputs:
        if feature_map.region == previous.ofm.region:
            jobs = islice(_jobs(kernel, addresses(feature_map), accelerator), kernel.blockdep)
            for i, job in enumerate(jobs):
                if any(np.isin(block, job).any() for block in blocks[: kernel.blockdep - i]):
                    return True
    return False


def addresses(feature_map):
    """Of each element's bytes, by row, column, channel and byte."""
    size, result = feature_map.element_size, np.empty(feature_map.shape, np.int64)
    c = np.arange(feature_map.shape.depth)
    channels = c // 16 * feature_map.stride_c + c % 16 * size if feature_map.bricked else c * size
    for address, top, left, height, width in feature_map.tiles():
        y, x = np.ogrid[:height, :width]
        pixels = address + y * feature_map.stride_y + x * feature_map.stride_x
        result[top : top + height, left : left + width] = pixels[..., None] + channels
    return result[..., None] + np.arange(size)


def _blocks(kernel):
    axes = zip(kernel.shape, kernel.block, strict=True)
    return list(product(*([slice(at, at + step) for at in range(0, size, step)] for size, step in axes)))


def _jobs(kernel, read, accelerator):
    window = kernel.window
    if kernel.kind is Kind.ELEMENTWISE:
        read = np.broadcast_to(read, (*kernel.shape, read.shape[3]))
    if window.upscale:
        read = read.repeat(2, 0).repeat(2, 1)
    read = np.pad(read, ((window.pad_top, 0), (window.pad_left, 0), (0, 0), (0, 0)), constant_values=-1)
    height, width = window.reach(*kernel.block[:2])
    for rows, columns, channels in _blocks(kernel):
        pixels = read[rows.start * window.stride_y :][:height, columns.start * window.stride_x :][:, :width]
        if kernel.kind is Kind.CONV or kernel.mode == "REDUCE_SUM":
            depth = WeightLayout.of(kernel, accelerator).input_block
            yield from np.split(pixels, range(depth, pixels.shape[2], depth), axis=2)
        else:
            yield pixels[:, :, channels]
