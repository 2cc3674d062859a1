"""A decoded command stream, as values that mean the same on all three families."""

from collections.abc import Iterable, Iterator
from enum import Enum, IntEnum, StrEnum, auto
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from workers.npu.accelerators import Shape

# The regions of an ethos-u operator. The last two exist only with --separate-io-regions.
CONSTANTS, ARENA, CACHE, INPUTS, OUTPUTS = range(5)
INTERNAL = 8  # stands for the NPU's own memory, beside the eight regions that a stream can address
INDEX_SIZE = 4  # bytes in an index of a DMA
BRICK = 16  # channels in a brick of NHCWB16


class Kind(StrEnum):
    """A kernel's kind, as the name of the operation that starts it."""

    CONV = "OP_CONV"
    DEPTHWISE = "OP_DEPTHWISE"
    POOL = "OP_POOL"
    ELEMENTWISE = "OP_ELEMENTWISE"
    RESIZE = "OP_RESIZE"


class Storage(Enum):
    MEMORY = auto()
    CHAINED = auto()  # U85: `region` numbers a buffer between two kernels
    SCALAR = auto()
    NONE = auto()  # U85: an IFM that is not read, or an OFM that stays in the accumulators


class Upscale(IntEnum):
    NONE = 0
    NEAREST = 1
    ZEROS = 2


class Rounding(IntEnum):
    """How a scaled value is rounded, in U85's numbering."""

    DOUBLE = 0
    NATURAL = 1
    DOUBLE_ASYMMETRIC = 2
    SYMMETRIC = 3
    TRUNCATE = 4
    FLOOR = 5


class AccumulatorSource(IntEnum):
    RESET = 0
    KEEP = 1
    IFM2 = 2


class Span(NamedTuple):
    region: int
    address: int
    length: int

    @property
    def end(self) -> int:
        return self.address + self.length


class Tile(NamedTuple):
    """The part of a feature map that one base address covers."""

    address: int
    top: int
    left: int
    height: int
    width: int


class FeatureMap(Struct, frozen=True, gc=False):
    """A kernel's operand. An element lies at its tile's address + y * stride_y + x * stride_x + a
    channel part: c * element_size, or if bricked, c // 16 * stride_c + c % 16 * element_size.
    """

    bases: tuple[int, int, int, int]
    shape: Shape  # as stored: before upscaling and padding, 1 where broadcast, after transposing
    storage: Storage
    region: int
    height0: int
    height1: int
    width0: int
    stride_y: int
    stride_x: int
    stride_c: int
    element_size: int
    signed: bool
    bricked: bool  # NHCWB16 rather than NHWC
    zero_point: int
    scalar: int = 0
    broadcast: tuple[bool, ...] = (False, False, False)  # the axes along which it repeats

    def tiles(self) -> list[Tile]:
        """The tiles in use."""
        height, width, _ = self.shape
        if height <= self.height0 and width <= self.width0:
            return [Tile(self.bases[0], 0, 0, height, width)]
        left, top0, top1 = min(width, self.width0), min(height, self.height0), min(height, self.height1)
        tiles = (
            Tile(self.bases[0], 0, 0, top0, left),
            Tile(self.bases[1], 0, left, top1, width - left),
            Tile(self.bases[2], top0, 0, height - top0, left),
            Tile(self.bases[3], top1, left, height - top1, width - left),
        )
        return [tile for tile in tiles if tile.height and tile.width]


class Window(Struct, frozen=True, gc=False):
    """The input that one output element reads. `height` and `width` include the dilation."""

    height: int = 1
    width: int = 1
    stride_y: int = 1
    stride_x: int = 1
    dilation_y: int = 1
    dilation_x: int = 1
    pad_top: int = 0
    pad_left: int = 0
    pad_bottom: int = 0
    pad_right: int = 0
    upscale: Upscale = Upscale.NONE

    @property
    def taps(self) -> tuple[int, int]:
        """Rows and columns of weights."""
        return (self.height - 1) // self.dilation_y + 1, (self.width - 1) // self.dilation_x + 1

    @property
    def padded(self) -> bool:
        return bool(self.pad_top or self.pad_left or self.pad_bottom or self.pad_right)

    def reach(self, height: int, width: int) -> tuple[int, int]:
        """The rows and columns, upscaled and padded, that an output of this size reads."""
        return (height - 1) * self.stride_y + self.height, (width - 1) * self.stride_x + self.width

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        """The stored rows and columns that an output of this size reads."""
        rows, columns = self.reach(height, width)
        rows -= self.pad_top + self.pad_bottom
        columns -= self.pad_left + self.pad_right
        return ((rows + 1) // 2, (columns + 1) // 2) if self.upscale else (rows, columns)


class Scale(Struct, frozen=True, gc=False):
    multiplier: int = 1
    shift: int = 0
    rounding: Rounding = Rounding.DOUBLE
    double_round: int = 0  # how far below bit 31 the first of two roundings happens


class Activation(Struct, frozen=True, gc=False):
    """What follows scaling: the clamp, then a function."""

    limits: tuple[int, int] | None
    function: str = ""  # "TABLE", "TANH" or "SIGMOID"
    table: Span | None = None  # in INTERNAL
    index_size: int = 0  # bytes in a value that enters the function


class ResizeAxis(Struct, frozen=True, gc=False):
    """One axis of a resize: output position i reads input position (i * step + offset) / unit."""

    step: int
    offset: int
    unit: int


class Arithmetic(Struct, frozen=True, gc=False):
    """How a kernel computes, apart from its geometry."""

    activation: Activation
    ofm_scale: Scale  # only its rounding applies where the kernel has scale streams
    ifm_scale: Scale = Scale()
    ifm2_scale: Scale = Scale()
    swap_operands: bool = False
    accumulator_bits: int = 32
    global_scale: bool = True  # whether the hardware takes `ofm_scale` rather than scale streams
    # The rest is U85's.
    accumulator_source: AccumulatorSource = AccumulatorSource.RESET
    transpose: tuple[int, int, int] = (0, 1, 2)  # for each stored axis of the OFM, the computed one
    reverse: int | None = None  # an axis of the OFM
    resize: tuple[ResizeAxis, ResizeAxis] | None = None  # rows, columns


class WeightFormat(Struct, frozen=True, gc=False):
    part_kernel: bool = False
    fast: bool = False
    sparse: bool = False


class ShramSplit(NamedTuple):
    """The banks at which a U55 or U65 kernel divides SHRAM."""

    input_end: int
    second_input_start: int
    accumulator_start: int


class Kernel(Struct, frozen=True, gc=False):
    offset: int  # of the operation, in words from the start of the commands
    ifm: FeatureMap
    ifm2: FeatureMap | None
    ofm: FeatureMap
    weights: tuple[Span, ...]  # one for each core that has any
    scales: tuple[Span, ...]
    blockdep: int
    kind: Kind
    mode: str  # what the operation's parameter selects, such as "MAX" or "ADD"
    shape: Shape  # of the output as computed, before U85 transposes it
    window: Window
    block: Shape
    micro_block: Shape
    weight_format: WeightFormat
    arithmetic: Arithmetic
    # What the decoder saw, for the hazard check. The emitter works these out for itself.
    shram: ShramSplit | None = None
    operands_sent: int = 0  # U85: the offset of the oldest command, of those in CHAIN_REGISTERS, that it uses

    @property
    def table(self) -> Span | None:
        return self.arithmetic.activation.table

    @property
    def inputs(self) -> list[FeatureMap]:
        """The feature maps that are read from memory."""
        return [each for each in (self.ifm, self.ifm2) if each and each.storage is Storage.MEMORY]

    @property
    def runs_whole(self) -> bool:
        """Whether the kernel may not be cut into rows.

        Arm took transposed convolutions out of cascades because of faults.
        """
        return self.window.upscale is Upscale.ZEROS or self.is_rigid

    @property
    def is_rigid(self) -> bool:
        """Whether it is a U85 kernel that must keep its shape and its block, as Vela chose them."""
        arithmetic = self.arithmetic
        return (
            self.reorders_output
            or self.kind is Kind.RESIZE
            or self.mode in ("IFM2_WEIGHTS", "ARGMAX_X", "ARGMAX_Y")
            or arithmetic.accumulator_source is not AccumulatorSource.RESET
            or self.ofm.storage is Storage.NONE
        )

    @property
    def reorders_output(self) -> bool:
        """Whether U85 transposes or reverses the output, so that its blocks do not land in order."""
        return self.arithmetic.transpose != (0, 1, 2) or self.arithmetic.reverse is not None

    def with_inputs(self, views: Iterable[FeatureMap]) -> "Kernel":
        """The kernel with other feature maps in place of `inputs`."""
        slots = {"ifm": self.ifm, "ifm2": self.ifm2}
        names = (name for name, each in slots.items() if each and each.storage is Storage.MEMORY)
        return replace(self, **dict(zip(names, views, strict=True)))


class DmaSide(Struct, frozen=True, gc=False):
    """One side of a DMA. Run i of plane j starts at address + j * strides[0] + i * strides[1]."""

    region: int
    address: int
    strides: tuple[int, int] = (0, 0)
    indexed: bool = False  # i is replaced by the run's index


class DmaIndex(Struct, frozen=True, gc=False):
    """U85's 32-bit indices, one for each run."""

    region: int
    address: int
    plane_stride: int
    maximum: int


class Dma(Struct, frozen=True, gc=False):
    offset: int
    source: DmaSide
    destination: DmaSide
    length: int  # bytes in a run
    counts: tuple[int, int] = (1, 1)  # planes, and runs in a plane
    index: DmaIndex | None = None


class Wait(Struct, frozen=True, gc=False):
    """A command that stalls the stream until at most `outstanding` DMAs, or kernels, are unfinished."""

    offset: int
    for_dma: bool
    outstanding: int


Command = Kernel | Dma | Wait


def chains(commands: Iterable[Command]) -> Iterator[list[Kernel]]:
    """The kernels, grouped as they run: one alone, or on U85 with those that it feeds without a store."""
    chain = []
    for command in commands:
        if isinstance(command, Kernel):
            chain.append(command)
            if command.ofm.storage is not Storage.CHAINED:
                yield chain
                chain = []
    if chain:
        yield chain
