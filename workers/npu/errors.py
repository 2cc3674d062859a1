"""The two ways in which a command stream can fail to run."""


class NpuError(Exception):
    """`kernel` is the index, among the stream's kernels, of the one at fault, where that is known."""

    kernel: int | None = None


class StreamError(NpuError):
    """The stream is wrong: malformed, with corrupt weights, or reaching outside its regions."""


class NotModelledError(NpuError):
    """The stream may be right, but it uses a feature of the hardware that we do not model."""
