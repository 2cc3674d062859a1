"""Command words to kernels, DMAs and waits."""

from workers.npu.decode.stream import decode, read_commands

__all__ = ["decode", "read_commands"]
