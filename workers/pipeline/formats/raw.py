"""A compiled file in Vela's raw format, for firmware that calls the Ethos-U driver itself."""

import io
import zlib
from collections.abc import Mapping, Sequence
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np

from farm.spec.errors import ModelError
from farm.spec.partition import MAX_MODEL_BYTES
from workers.npu.commands import ARENA, CACHE, CONSTANTS, INPUTS, OUTPUTS
from workers.npu.memory import Array
from workers.pipeline.formats.operands import check_inside, memory, operand
from workers.pipeline.graph.errors import damaged
from workers.pipeline.graph.model import Model, Operator, Subgraph, Tensor
from workers.pipeline.image import Image, Stream

_RANK = 6
_MOST_OPERANDS = 1024
_MOST_ARRAYS = 256
_SCHEDULED = ("cmd_data", "weight_data", "scratch_")  # with the offsets, all that another schedule changes
_UNREADABLE = (BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError)
_BAD_HEADERS = (SyntaxError, TokenError, TypeError, MemoryError)  # what numpy's parser lets through


class RawContainer:
    """Arrays that it does not need are never parsed, since Vela pickles the quantisation."""

    copies_inputs = isolates_streams = False

    def __init__(self, file: bytes) -> None:
        try:
            with ZipFile(io.BytesIO(file)) as archive:
                members = archive.infolist()
                if len(members) > _MOST_ARRAYS or sum(each.file_size for each in members) > MAX_MODEL_BYTES:
                    raise ModelError(
                        f"The .npz file is over the limit of {MAX_MODEL_BYTES >> 20} MiB "
                        f"or {_MOST_ARRAYS} arrays."
                    )
                self._members = {each.filename: archive.read(each) for each in members}
        except _UNREADABLE:
            raise damaged("it is not a whole .npz file") from None
        self._driver_data, self._constants = (
            self._array(each).tobytes() for each in ("cmd_data", "weight_data")
        )

    @property
    def flash_bytes(self) -> int:
        return len(self._driver_data) + len(self._constants)

    def runtime_bytes(self) -> int:
        return 0

    def remarks(self, saved: int) -> list[str]:
        return []

    def faults(self) -> list[str]:
        return []

    def image(self) -> Image:
        scratch, cache = (memory(name, self._number(f"{name}_shape")) for name in ("scratch", "scratch_fast"))
        has_cache = self._number("scratch_fast_region") == CACHE
        stream = Stream(self._driver_data, self._constants, scratch, cache if has_cache else None)
        inputs, outputs, variables = (
            self._operands(role, scratch) for role in ("input", "output", "variable")
        )
        operator = Operator("CUSTOM", [*inputs, *variables], [*outputs], custom_code="ethos-u")
        graph = Subgraph([*inputs], [*outputs], [operator])
        graph.tensors = graph.used_tensors()
        return Image(Model([graph]), self, {operator: stream}, inputs | outputs | variables | {scratch: 0})

    def write(self, image: Image) -> bytes:
        members = _members(_arrays(image))
        changed = (
            name for name in self._members if name.startswith(_SCHEDULED) or name.endswith("_offset.npy")
        )
        return _archive(self._members | {name: members[name] for name in changed if name in members})

    def _operands(self, role: str, scratch: Tensor) -> dict[Tensor, int]:
        if role == "variable" and "variable_offset.npy" not in self._members:
            return {}
        shapes, *columns = (
            self._integers(f"{role}_{each}") for each in ("shape", "elem_size", "region", "offset")
        )
        if not shapes.size:
            return {}
        if (
            shapes.ndim != 2
            or shapes.shape[1] > _RANK
            or any(each.shape != shapes.shape[:1] for each in columns)
        ):
            raise damaged(f"the arrays that describe its {role}s do not match")
        if len(shapes) > _MOST_OPERANDS:
            raise ModelError(f"The file has {len(shapes):,} {role}s; the limit is {_MOST_OPERANDS:,}.")
        placed = {}
        rows = zip(shapes.tolist(), *(each.tolist() for each in columns), strict=True)
        for number, (shape, width, region, offset) in enumerate(rows):
            tensor = operand(f"{role} {number}", shape, width)
            tensor.is_variable = role == "variable"
            if region == ARENA:
                check_inside(tensor, offset, scratch)
            elif region not in (INPUTS, OUTPUTS):
                raise ModelError(f"The file's {tensor.name} is in region {region}, which is not supported.")
            placed[tensor] = offset
        return placed

    def _number(self, name: str) -> int:
        values = self._integers(name)
        if values.size != 1:
            raise damaged(f"its {name} is not one number")
        return int(values.item())

    def _integers(self, name: str) -> Array:
        values = self._array(name)
        if values.size and values.dtype.kind not in "iu":
            raise damaged(f"its {name} does not hold integers")
        return values

    def _array(self, name: str) -> Array:
        try:
            values: Array = np.lib.format.read_array(
                io.BytesIO(self._members[f"{name}.npy"]), allow_pickle=False
            )
        except (KeyError, *_UNREADABLE, *_BAD_HEADERS):
            raise damaged(f"its array {name} is missing or cannot be read") from None
        return values


def raw_format(image: Image) -> bytes:
    """The arrays that `vela --output-format raw` saves, as a .npz file."""
    model, offsets = image.model, image.offsets
    if image.first_time_streams:
        raise ModelError(
            "The raw format holds one command stream, so it cannot load resident weights, or keep another "
            "model's. Export it as C."
        )
    if on_cpu := sorted({operator.label for operator in image.host_steps}):
        raise ModelError(
            f"The raw format cannot hold operators on the CPU ({', '.join(on_cpu)}). Export it as C."
        )
    if len(image.streams) != 1 or not offsets.keys() >= {*model.main.inputs, *model.main.outputs}:
        raise ModelError(
            "The raw format holds one command stream that uses every input and output. Export it as C."
        )
    return _archive(_members(_arrays(image)))


def _members(arrays: Mapping[str, Any]) -> dict[str, bytes]:
    members = {}
    for name, values in arrays.items():
        member = io.BytesIO()
        np.save(member, values)
        members[f"{name}.npy"] = member.getvalue()
    return members


def _archive(members: Mapping[str, bytes]) -> bytes:
    file = io.BytesIO()
    with ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(ZipInfo(name), data)  # with no date, so that equal builds are equal files
    return file.getvalue()


def _arrays(image: Image) -> dict[str, Any]:
    model, offsets, [stream] = image.model, image.offsets, image.streams.values()
    separate_io, cache_size = image.separate_io, stream.cache.nbytes if stream.cache else 0
    variables = [tensor for tensor in model.main.used_tensors() if tensor.is_variable]
    return {
        "cmd_data": bytes(stream.driver_data),
        "weight_data": bytes(stream.constants),
        "weight_region": CONSTANTS,
        "scratch_shape": [stream.scratch.nbytes],
        "scratch_region": ARENA,
        "scratch_size": stream.scratch.nbytes,
        "scratch_fast_shape": [cache_size],
        "scratch_fast_region": CACHE if stream.cache else 0,
        "scratch_fast_size": cache_size,
        **_describe("input", model.main.inputs, INPUTS if separate_io else ARENA, offsets),
        **_describe("output", model.main.outputs, OUTPUTS if separate_io else ARENA, offsets),
        **_describe("variable", variables, ARENA, offsets),
    }


def _describe(
    role: str, tensors: Sequence[Tensor], region: int, offsets: Mapping[Tensor, int]
) -> dict[str, Any]:
    return {
        f"{role}_shape": [(1,) * (_RANK - len(tensor.shape)) + tensor.shape for tensor in tensors],
        f"{role}_elem_size": [np.dtype(tensor.dtype).itemsize for tensor in tensors],
        f"{role}_region": [region] * len(tensors),
        f"{role}_offset": [offsets[tensor] for tensor in tensors],
        f"{role}_quantization": [_quantization(tensor) for tensor in tensors],
    }


def _quantization(tensor: Tensor) -> dict[str, Any]:
    scales, zero_points = (
        (tensor.quantization.scales, tensor.quantization.zero_points) if tensor.quantization else ((), ())
    )
    return {
        "quant_type": "per_channel" if len(scales) > 1 else "per_tensor" if scales else "none",
        "scale": np.array(scales, np.float32),
        "zero_point": np.array(zero_points, np.int32),
    }
