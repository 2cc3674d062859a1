"""Check that a schedule computes, bit for bit, what Vela's plain lowering of the same model does."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from farm.spec.build import Check
from farm.spec.errors import ModelError
from workers.npu.copies import is_copy
from workers.npu.errors import NpuError
from workers.npu.memory import Array
from workers.pipeline.execute.device import Device, Watcher
from workers.pipeline.image import Image
from workers.pipeline.verify.errors import check_from_error
from workers.pipeline.verify.finder import Finder, Hints
from workers.pipeline.verify.rehearsal import Boundary, Rehearsal

INVOCATIONS = 2  # the second meets the state that the first has left


class Origin(NamedTuple):
    """Which kernel of the lowering a kernel is a piece of, and where it starts in that kernel's OFM.

    An OFM of one row counts as folded into rows of the piece's width.
    """

    kernel: int
    row: int
    channel: int


class _DiffersError(Exception):
    """The message says where."""


def check_schedule(
    lowering: Image,
    image: Image,
    origins: Sequence[Origin | None] | None = None,
    absent: Collection[int] = (),
) -> Check:
    """`origins` has an entry for each kernel of `image`. Without it, kernels are known by their values.

    A kernel with no origin, and one of the lowering's that is `absent`, are judged only by what reads them.
    """
    hints = Hints()
    return _check(
        lowering,
        image,
        lambda trace, device: (
            _ByValue(trace, device, hints) if origins is None else _ByOrigin(trace, device, origins, absent)
        ),
    )


def check_boundaries(original: Image, image: Image) -> Check:
    """Compare only the outputs, the state and what the CPU reads, for two files of which neither is whole."""
    count = len(original.kernels)
    unknown = [None] * len(image.kernels)
    check = _check(original, image, lambda trace, device: _ByOrigin(trace, device, unknown, range(count)))
    return Check(check.result, check.reason.replace("Vela's lowering", "the original file"))


def _check(lowering: Image, image: Image, follower: Callable[["_Trace", Device], "_Follower"]) -> Check:
    try:
        traces = _traces(lowering)
    except (NpuError, ModelError) as error:
        return Check("skipped", f"Vela's lowering cannot be simulated. {check_from_error(error).reason}")
    try:
        device = Rehearsal(image)
        for trace in traces:
            watcher = follower(trace, device)
            boundary = device.rehearse(watcher)
            watcher.check_coverage()
            _compare_boundaries(trace.boundary, boundary)
    except _DiffersError as error:
        return Check("fail", f"The schedule differs from Vela's lowering: {error}.")
    except (NpuError, ModelError) as error:
        # The lowering ran, so a kernel that cannot is not the same kernel, or has other operands.
        is_in_kernel = isinstance(error, NpuError) and error.kernel is not None
        return Check("fail", check_from_error(error).reason) if is_in_kernel else check_from_error(error)
    return Check(
        "pass",
        f"All {len(device.image.kernels):,} kernels, the outputs and the state equal Vela's lowering, "
        f"over {INVOCATIONS} invocations in the simulator.",
    )


class _Trace(Watcher):
    """One invocation of the lowering."""

    def __init__(self, device: Rehearsal) -> None:
        self._device = device
        self.kernels = device.image.kernels
        self.outputs: dict[int, Array] = {}  # by kernel
        self.parameters: dict[int, list[Array]] = {}  # of the first invocation only
        self._is_first = not device.invocations
        self.boundary = device.rehearse(self)

    def kernel(self, number: int, values: Array) -> None:
        self.outputs[number] = values.copy()
        if self._is_first:
            self.parameters[number] = self._device.parameters(number)


@lru_cache(maxsize=1)  # it serves every candidate of a tune
def _traces(lowering: Image) -> list[_Trace]:
    device = Rehearsal(lowering)
    return [_Trace(device) for _ in range(INVOCATIONS)]


def _compare_boundaries(expected: Boundary, actual: Boundary) -> None:
    for exposed in expected | actual:
        if Counter(expected.get(exposed)) != Counter(actual.get(exposed)):
            raise _DiffersError(f"{exposed.role} {exposed.name!r} is not the same")


class _Follower(Watcher, ABC):
    """Follows a trace while the other file runs."""

    def __init__(self, trace: _Trace, device: Device) -> None:
        self._trace, self._device = trace, device

    @abstractmethod
    def _match(self, number: int, values: Array) -> list[Origin] | None:
        """The windows of the lowering that the kernel's output equals, or None if it need equal none."""

    @abstractmethod
    def _is_covered(self, number: int) -> bool: ...

    def kernel(self, number: int, values: Array) -> None:
        origins = self._match(number, values)
        if origins == []:
            raise _DiffersError(f"kernel {number} computes other values")
        # A weight or bias that is slightly wrong shows on few inputs.
        parameters = self._device.parameters(number) if self._trace.parameters else []
        if origins and parameters and not any(self._has_parameters(origin, parameters) for origin in origins):
            raise _DiffersError(f"kernel {number} has other weights, biases or scales")

    def check_coverage(self) -> None:
        for number in self._trace.outputs:
            if not self._is_covered(number):
                raise _DiffersError(f"nothing computes part of the lowering's kernel {number}")

    def _has_parameters(self, origin: Origin, parameters: list[Array]) -> bool:
        expected = self._trace.parameters[origin.kernel]
        return len(expected) == len(parameters) and all(
            np.array_equal(whole[origin.channel :][: len(part)].squeeze(), part.squeeze())
            for whole, part in zip(expected, parameters, strict=True)
        )


class _ByOrigin(_Follower):
    def __init__(
        self, trace: _Trace, device: Device, origins: Sequence[Origin | None], absent: Collection[int]
    ) -> None:
        super().__init__(trace, device)
        if len(origins) != (kernels := len(device.image.kernels)):
            raise _DiffersError(f"it has {kernels:,} kernels, and origins for {len(origins):,}")
        self._origins, self._absent = origins, set(absent)
        # By row and channel, or by pixel where a single row may be folded into several.
        self._covered = {
            number: np.zeros(values.shape if len(values) == 1 else (len(values), 1, values.shape[2]), bool)
            for number, values in trace.outputs.items()
        }

    def _match(self, number: int, values: Array) -> list[Origin] | None:
        if (given := self._origins[number]) is None:
            return None
        origin = Origin(*given)
        rows = slice(origin.row, origin.row + values.shape[0])
        channels = slice(origin.channel, origin.channel + values.shape[2])
        expected = self._trace.outputs.get(origin.kernel)
        if expected is None:
            return []
        covered = self._covered[origin.kernel]
        if len(expected) == 1 and expected.shape[1] % values.shape[1] == 0:
            folded = -1, values.shape[1], expected.shape[2]
            expected, covered = expected.reshape(folded), covered.reshape(folded)
        if not np.array_equal(expected[rows, :, channels], values):
            return []
        covered[rows, :, channels] = True
        return [origin]

    def _is_covered(self, number: int) -> bool:
        return number in self._absent or bool(self._covered[number].all())


class _ByValue(_Follower):
    """Vela adds and drops copies as it schedules, so those are judged only by what reads them."""

    def __init__(self, trace: _Trace, device: Device, hints: Hints) -> None:
        super().__init__(trace, device)
        self._finder = Finder(trace.outputs, hints)

    def _match(self, number: int, values: Array) -> list[Origin] | None:
        match = self._finder.find(number, values, lambda match: match.is_exact)
        if match is None or not match.agrees:
            return None if is_copy(self._device.image.kernels[number]) else []
        return [Origin(place.tensor, place.row, place.channel) for place in match.places]

    def _is_covered(self, number: int) -> bool:
        return self._finder.coverage(number) > 0 or is_copy(self._trace.kernels[number])
