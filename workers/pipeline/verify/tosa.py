"""Check one stream against the TOSA graph that it was compiled from. TOSA is exact."""

from collections.abc import Iterator, Sequence

import numpy as np

from farm.spec.build import Check
from farm.spec.verdict import Difference, Verdict, VerifyOptions
from workers.npu.copies import is_copy
from workers.npu.errors import NpuError
from workers.npu.memory import Array
from workers.pipeline.execute.device import Device, Watcher
from workers.pipeline.execute.samples import Sample, TensorSpec, searching_sample, seeded_samples
from workers.pipeline.execute.tosa import TosaReference
from workers.pipeline.execute.user_samples import read_samples
from workers.pipeline.formats.tosa.read import MOVES, TosaGraph
from workers.pipeline.graph.model import Operator, Subgraph, Tensor
from workers.pipeline.image import Image
from workers.pipeline.verify.errors import check_from_error
from workers.pipeline.verify.evidence import FEWEST_TELLING_VALUES
from workers.pipeline.verify.finder import Finder, Hints, Match, distance

SEARCHING_INPUTS = 3  # one of each style that `searching_sample` has

_TRACELESS = {*MOVES, "RESCALE", "CLAMP", "CAST"}  # Vela folds them into a neighbour

Samples = Sequence[tuple[str, bytes]]


def has_interface(image: Image, graph: Subgraph) -> bool:
    """A compiled file keeps only sizes, and may keep a shape in another order."""

    def sizes(each: Subgraph) -> list[list[tuple[int, int]]]:
        return [[(tensor.size, tensor.nbytes) for tensor in side] for side in (each.inputs, each.outputs)]

    return sizes(image.model.main) == sizes(graph)


def compare(
    image: Image, source: TosaGraph, hazards: Check, options: VerifyOptions | None, samples: Samples = ()
) -> Verdict:
    """`image` has one stream, and the graph's interface. With `options` it is the thorough check."""
    reference, device, hints, count = TosaReference(source), Device(image), Hints(), 0
    compared: set[Tensor] = set()
    layers = len(source.graph.operators)
    for number, sample in enumerate(_inputs(source.graph, options, samples)):
        if (expected := reference.values(sample)) is None:
            continue
        seeker = _TensorSeeker(image, expected, hints)
        try:
            outputs = device.invoke(sample, seeker)
        except NpuError as error:
            return Verdict(hazards, check_from_error(error))
        count += 1
        compared |= seeker.found()
        errors = {
            tensor: float(_gaps(expected[tensor], values).max())
            for tensor, values in zip(source.graph.outputs, outputs, strict=True)
        }
        if wrong := seeker.near_misses() | {tensor: error for tensor, error in errors.items() if error}:
            suspect = _first_suspect(source.graph, set(wrong), seeker.found())
            error_there = wrong.get(suspect.outputs[0])
            difference = Difference(source.indices[suspect], suspect.kind, suspect.name, number, error_there)
            reason = (
                f"On input {number} the file differs from Arm's TOSA reference model, by up to "
                f"{max(wrong.values()):,.0f} steps. The first operator whose result is not found "
                f"in it is {suspect.kind} {suspect.name!r} (number {difference.index})."
            )
            figures = count, layers, len(compared), error_there or 0, max(errors.values())
            return Verdict(hazards, Check("fail", reason), *figures, difference)
    if not count:
        return Verdict(
            hazards, Check("skipped", "TOSA leaves the graph's results undefined on every input tried.")
        )
    reason = f"The outputs equal those of Arm's TOSA reference model, bit for bit, on {count} inputs."
    return Verdict(hazards, Check("pass", reason), count, layers, len(compared))


def _inputs(graph: Subgraph, options: VerifyOptions | None, samples: Samples) -> Iterator[Sample]:
    own = [TensorSpec.of(tensor) for tensor in graph.inputs]
    if samples:
        yield from read_samples(samples, graph.inputs, own)
        return
    # A 32-bit input overflows over its whole range, and if it is an index, over any but 0 and 1.
    specs = [each._replace(scale=1.0, dtype=min(each.dtype, np.dtype(np.int16))) for each in own]
    specs = [each if spec.dtype.kind == "b" else spec for each, spec in zip(own, specs, strict=True)]
    yield from (searching_sample(specs, turn) for turn in range(SEARCHING_INPUTS))
    if options:
        yield from seeded_samples(own, options.random_inputs, options.seed)
    elif any(each.dtype.itemsize > 2 for each in own):
        yield searching_sample(own, 0)


def _gaps(expected: Array, values: Array) -> Array:
    return distance(expected.ravel().astype(values.dtype), values.ravel())


class _TensorSeeker(Watcher):
    """Finds the kernels' results among the reference's tensors."""

    def __init__(self, image: Image, expected: dict[Tensor, Array], hints: Hints) -> None:
        self._kernels, self._expected, self._tensors = image.kernels, expected, list(expected)
        self._finder = Finder(dict(enumerate(expected.values())), hints)
        self._misses: list[Match] = []

    def kernel(self, number: int, values: Array) -> None:
        kernel = self._kernels[number]
        if is_copy(kernel):
            return
        match = self._finder.find(number, values, lambda match: match.is_exact)
        # Partial sums have 32 bits. Any other result of weights is a tensor of the graph, or unlike all.
        if match and not match.is_exact and match.resembles and kernel.weights and values.itemsize <= 2:
            self._misses.append(match)

    def found(self) -> set[Tensor]:
        """Those that were computed in full, with enough variety that it is no chance."""
        return {
            tensor
            for number, tensor in enumerate(self._tensors)
            if self._finder.coverage(number) == 1
            and len(np.unique(self._expected[tensor].ravel()[:4096])) >= FEWEST_TELLING_VALUES
        }

    def near_misses(self) -> dict[Tensor, float]:
        """Wrong layers, each with its error, which may not reach a saturated or pooled output."""
        return {
            self._tensors[min(match.places).tensor]: float(match.errors.max())
            for match in self._misses
            if not self._finder.is_window_covered(match)
        }


def _first_suspect(graph: Subgraph, wrong: set[Tensor], found: set[Tensor]) -> Operator:
    """The first operator that leads to a wrong tensor, and to no right one."""
    right, suspects = found - wrong, []
    for operator in reversed(graph.operators):
        if not right.isdisjoint(operator.outputs) and wrong.isdisjoint(operator.outputs):
            right.update(operator.inputs)
        elif not wrong.isdisjoint(operator.outputs):
            suspects.append(operator)
            wrong = wrong | (set(operator.inputs) - right - found)
    suspects = [each for each in reversed(suspects) if right.isdisjoint(each.outputs)] or graph.operators[-1:]
    return next((each for each in suspects if each.kind not in _TRACELESS), suspects[0])
