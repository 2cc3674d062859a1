"""Register values, read by name and field."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from workers.npu.accelerators import Accelerator
from workers.npu.errors import StreamError
from workers.npu.fields import sign_extend
from workers.npu.registers import REGISTERS

T = TypeVar("T")


class State:
    def __init__(self, accelerator: Accelerator, values: Mapping[str, int]) -> None:
        self.accelerator = accelerator
        self.is_u85 = accelerator.family == "u85"
        self.table = REGISTERS[accelerator.family]
        self.values = values

    def get(self, name: str, field: str = "value") -> int:
        return self.table[name].fields[field].unpack(self.values[name])

    def fields(self, name: str) -> dict[str, int]:
        return self.table[name].unpack(self.values[name])

    def quantized(self, name: str, signed: bool) -> int:
        """A 16-bit register that takes its sign from a tensor's type."""
        return sign_extend(self.get(name), 16) if signed else self.get(name)

    def choose(self, name: str, field: str, choices: Mapping[int, T] | Sequence[T]) -> T:
        number = self.get(name, field)
        try:
            return choices[number]
        except LookupError:
            raise StreamError(f"{name} holds the reserved {field} {number}") from None
