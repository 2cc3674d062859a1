"""Register values, read by name and field."""

from typing import Any

from workers.npu.accelerators import Accelerator
from workers.npu.errors import StreamError
from workers.npu.registers import QUANTIZED, REGISTERS


class RegisterState:
    def __init__(self, accelerator: Accelerator, values: dict[str, int]) -> None:
        self.accelerator = accelerator
        self.is_u85 = accelerator.family == "u85"
        self.table = REGISTERS[accelerator.family]
        self.values = values
        self.offsets: dict[str, int] = {}  # U85: where each register was last set

    def get(self, name: str, field: str = "value") -> int:
        return self.table[name].fields[field].unpack(self.values[name])

    def fields(self, name: str) -> dict[str, int]:
        return self.table[name].unpack(self.values[name])

    def quantized(self, name: str, signed: bool) -> int:
        """A 16-bit register that takes its sign from a tensor's type."""
        return QUANTIZED[signed].unpack(self.values[name])

    def meaning(self, name: str, field: str = "value") -> Any:
        """What the number in a field stands for."""
        number, meanings = self.get(name, field), self.table[name].fields[field].meanings or {}
        if number not in meanings:
            raise StreamError(f"{name} holds the reserved {field} {number}")
        return meanings[number]
