"""What the raw format and a .pte say of a stream's inputs and outputs: sizes and places, but no types."""

from collections.abc import Sequence

from workers.pipeline.graph.errors import damaged
from workers.pipeline.graph.model import Tensor

_DTYPES = {1: "int8", 2: "int16", 4: "int32", 8: "int64"}


def operand(name: str, shape: Sequence[int], width: int) -> Tensor:
    """Both formats pad a shape with leading ones."""
    if width not in _DTYPES or min(shape, default=1) < 1:
        raise damaged(f"its {name} has the shape {list(shape)}, and elements of {width} bytes")
    return Tensor(name, _DTYPES[width], tuple(shape))


def memory(name: str, size: int) -> Tensor:
    if size < 0:
        raise damaged(f"its {name} has {size:,} bytes")
    return Tensor(name, "uint8", (size,))


def check_inside(tensor: Tensor, offset: int, scratch: Tensor) -> None:
    if not 0 <= offset <= scratch.nbytes - tensor.nbytes:
        raise damaged(
            f"its {tensor.name} takes {tensor.nbytes:,} bytes at offset {offset:,}, "
            f"outside a scratch of {scratch.nbytes:,}"
        )
