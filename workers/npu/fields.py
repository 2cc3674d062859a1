"""How a command is laid out in words, and how its value divides into fields.

A short command is one word: a code in the low half and a parameter in the high half. A long command adds a
data word. The *value* of a short command is its parameter. That of a long one is the data word with the
parameter above it, so that a 40-bit address reads as a plain number.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

LONG = 0x4000  # set in the code of a long command
CODE_BITS = 16
CODE_MASK = (1 << CODE_BITS) - 1
DATA_BITS = 32


class Field(Struct, frozen=True):
    shift: int
    width: int
    signed: bool = False
    minimum: int = 0  # what zero bits stand for: sizes are stored less one
    high_bit: int | None = None  # a further bit that lies apart from the others
    meanings: Mapping[int, Any] | None = (
        None  # where the bits choose among things; other numbers are reserved
    )

    def unpack(self, value: int) -> int:
        bits = value >> self.shift & (1 << self.width) - 1
        if self.high_bit is not None:
            bits |= (value >> self.high_bit & 1) << self.width
        return sign_extend(bits, self.width) if self.signed else bits + self.minimum

    def pack(self, number: int) -> int:
        bits = number - self.minimum
        value = (bits & (1 << self.width) - 1) << self.shift
        if self.high_bit is not None:
            value |= (bits >> self.width & 1) << self.high_bit
        if self.unpack(value) != number:
            raise ValueError(f"{number} does not fit in {self}")
        return value

    def encode(self, meaning: Any) -> int:
        """Like `pack`, but from what the number stands for."""
        if self.meanings is None:
            return self.pack(meaning)
        for number, each in self.meanings.items():
            if each == meaning:
                return self.pack(number)
        raise ValueError(f"{meaning!r} is none of {list(self.meanings.values())}")


class Register(Struct, frozen=True):
    """A register or an operation of the command stream. One with a single field calls it "value"."""

    code: int
    fields: Mapping[str, Field]

    def get(self, value: int, field: str = "value") -> int:
        return self.fields[field].unpack(value)

    def unpack(self, value: int) -> dict[str, int]:
        return {name: field.unpack(value) for name, field in self.fields.items()}

    def pack(self, **numbers: int) -> int:
        """The value with these fields, and zero bits elsewhere."""
        return sum(self.fields[name].pack(number) for name, number in numbers.items())

    def encode(self, **meanings: Any) -> int:
        """Like `pack`, but from what the numbers stand for."""
        return sum(self.fields[name].encode(meaning) for name, meaning in meanings.items())

    def replace(self, value: int, /, **numbers: int) -> int:
        return self.pack(**self.unpack(value) | numbers)

    def words(self, value: int = 0) -> tuple[int, ...]:
        """The command that sets this register, or starts this operation."""
        if self.code & LONG:
            parameter, data = divmod(value, 1 << DATA_BITS)
            return self.code | parameter << CODE_BITS, data
        return (self.code | value << CODE_BITS,)


def sign_extend(bits: int, width: int) -> int:
    return bits - (bits >> width - 1 << width)


def split_commands(words: NDArray[np.uint32]) -> tuple[list[int], list[int], list[int]]:
    """The word offset, code and value of each command. A long one that lacks its data word is left out."""
    positions, flagged = np.arange(len(words)), words & LONG > 0
    # Data may look like a long command, but in a run of such words every other one is a command.
    run_starts = np.maximum.accumulate(np.where(flagged, 0, positions + 1))
    is_long = flagged & ((positions - run_starts) % 2 == 0)
    is_command = ~np.roll(is_long, 1)
    is_command[:1] = True
    is_command[-1:] &= ~is_long[-1:]
    offsets = np.flatnonzero(is_command)
    parameters = words[offsets].astype(np.int64) >> CODE_BITS
    data = words.take(offsets + 1, mode="clip") if len(words) else 0
    values = np.where(is_long[offsets], parameters << DATA_BITS | data, parameters)
    return offsets.tolist(), (words[offsets] & CODE_MASK).tolist(), values.tolist()
