"""The fixed facts of the eleven Ethos-U configurations."""

from typing import Literal, NamedTuple

from msgspec import Struct

from workers.npu.errors import StreamError

FamilyName = Literal["u55", "u65", "u85"]

BANK_SIZE = 1024
TABLE_MEMORY_SIZE = 2048
TABLE_SLOT_SIZE = 256

_IDENTITY_BITS = 0xF000000F  # of the config word: the product and the logarithm of the MAC count


class Shape(NamedTuple):
    height: int
    width: int
    depth: int


class BlockRam(NamedTuple):
    """U85's internal buffers, in bytes."""

    input: int
    accumulators: int
    output: int
    chain_slot: int  # one of six


_BLOCK_RAMS = {
    128: BlockRam(8192, 8192, 2048, 128),
    256: BlockRam(16384, 16384, 2048, 256),
    512: BlockRam(16384, 32768, 4096, 512),
    1024: BlockRam(16384, 65536, 4096, 1024),
    2048: BlockRam(32768, 131072, 8192, 2048),
}
_INPUT_UNITS = {  # with any other micro-block, and with one of 1x4
    128: (((1, 2), (1, 1), (1, 1)), ((1, 2), (1, 1), (1, 1))),
    256: (((2, 2), (1, 2), (1, 1)), ((1, 4), (1, 2), (1, 1))),
    512: (((2, 2), (1, 2), (1, 1)), ((1, 4), (1, 2), (1, 1))),
    1024: (((2, 4), (2, 2), (1, 2)), ((2, 4), (1, 4), (1, 2))),
    2048: (((4, 4), (2, 4), (2, 2)), ((4, 4), (2, 4), (1, 4))),
}


class Accelerator(Struct, frozen=True):
    family: FamilyName
    macs: int  # a cycle, over all cores
    cores: int  # on U85, the standard weight decoders
    config_word: int  # as the driver payload carries it
    micro_blocks: tuple[Shape, ...]  # of the OFM; only U85 has a choice
    # The rest describes one core's SHRAM, in banks. U85 has none.
    banks: int = 0
    ifm_granule: int = 0  # twice this for 32-bit input
    accumulator_granule_32: int = 0
    accumulator_granule_40: int = 0

    @property
    def name(self) -> str:
        return f"ethos-{self.family}-{self.macs}"

    @property
    def micro_block(self) -> Shape:
        return self.micro_blocks[0]

    @property
    def block_ram(self) -> BlockRam:
        return _BLOCK_RAMS[self.macs]

    def input_units(self, micro_block: tuple[int, int]) -> tuple[tuple[int, int], ...]:
        """The rows and columns in which U85 allots its input buffer, for pixels of 16, 32 or more bytes."""
        usual, in_one_row = _INPUT_UNITS[self.macs]
        return in_one_row if micro_block == (1, 4) else usual

    @property
    def table_address(self) -> int:
        """Where the lookup tables start in internal memory: the end of SHRAM, or U85's own table RAM."""
        return max(self.banks * BANK_SIZE - TABLE_MEMORY_SIZE, 0)

    @property
    def tables_share_banks(self) -> bool:
        """Whether a kernel without a table may use the table banks for its buffers."""
        return self.banks == 16

    @property
    def max_outstanding_kernels(self) -> int:
        return 2

    @property
    def max_outstanding_dmas(self) -> int:
        return {"u55": 1, "u65": 2, "u85": 4}[self.family]

    @property
    def max_blockdep(self) -> int:
        return 7 if self.family == "u85" else 3


ACCELERATORS = {
    accelerator.name: accelerator
    for accelerator in (
        Accelerator("u55", 32, 1, 0x00001005, (Shape(1, 1, 4),), 16, 2, 4, 4),
        Accelerator("u55", 64, 1, 0x00001006, (Shape(1, 1, 8),), 16, 2, 4, 8),
        Accelerator("u55", 128, 1, 0x00001807, (Shape(1, 2, 8),), 24, 4, 8, 12),
        Accelerator("u55", 256, 1, 0x00003008, (Shape(2, 2, 8),), 48, 8, 16, 20),
        Accelerator("u65", 256, 1, 0x10003008, (Shape(2, 2, 8),), 48, 8, 16, 20),
        Accelerator("u65", 512, 2, 0x10006009, (Shape(2, 2, 8),), 48, 8, 16, 20),
        Accelerator("u85", 128, 1, 0x20000117, (Shape(1, 2, 8), Shape(1, 1, 16))),
        Accelerator("u85", 256, 1, 0x20000118, (Shape(1, 2, 16), Shape(1, 4, 8), Shape(2, 2, 8))),
        Accelerator("u85", 512, 2, 0x20001119, (Shape(2, 2, 16), Shape(1, 4, 16))),
        Accelerator("u85", 1024, 4, 0x2000251A, (Shape(2, 2, 32), Shape(1, 4, 32), Shape(2, 4, 16))),
        Accelerator("u85", 2048, 4, 0x2000261B, (Shape(2, 2, 64), Shape(1, 4, 64), Shape(4, 4, 16))),
    )
}


def accelerator_of(config_word: int) -> Accelerator:
    """The accelerator that a payload was built for."""
    for accelerator in ACCELERATORS.values():
        if accelerator.config_word & _IDENTITY_BITS == config_word & _IDENTITY_BITS:
            return accelerator
    raise StreamError(f"the config word {config_word:#010x} names no Ethos-U accelerator")
