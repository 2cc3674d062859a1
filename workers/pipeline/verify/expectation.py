"""A source model's reference results, kept for the next build of the same model."""

from collections import OrderedDict
from collections.abc import Iterator
from functools import cached_property
from itertools import count

from workers.npu.memory import Array
from workers.pipeline.channels.kept import Channels, Kept
from workers.pipeline.execute.device import SourceDevice
from workers.pipeline.execute.reference import CannotRunError
from workers.pipeline.execute.samples import Sample, TensorSpec, convert, searching_sample
from workers.pipeline.formats.tflite.source import load_source
from workers.pipeline.graph.model import Tensor
from workers.pipeline.verify.layers import Layers

_KEPT_BYTES = 192 << 20  # over all models: several MobileNets, or hundreds of a repair's small pieces
_INTERPRETER_BYTES = 64 << 10  # beside its tensors

Specs = tuple[TensorSpec, ...]
# An input of the compiled file, and the source's tensors for it, unless the reference refused it.
Case = tuple[Sample, dict[Tensor, Array] | CannotRunError]


class Expectation:
    """Inputs are consecutive invocations, so state carries over."""

    def __init__(self, source: bytes, thorough: bool) -> None:
        self.model = load_source(source)
        self.layers = Layers(self.model.main)
        self.device = SourceDevice(self.model, thorough)
        self._source_bytes = len(source)
        self._cases: list[Case] = []

    @cached_property
    def kept(self) -> Kept:
        """The channels that stay where a tune removes some."""
        return Channels(self.model.main).kept

    @property
    def nbytes(self) -> int:
        """About what it holds. Each operator's interpreter has its own copy of its operands."""
        values = sum(tensor.nbytes for tensor in self.model.tensors() if not tensor.is_constant)
        interpreters = sum(_INTERPRETER_BYTES for _ in self.model.operators())
        return 2 * self._source_bytes + interpreters + values * (2 + len(self._cases))

    def case(self, sample: Sample, specs: Specs) -> Case:
        inputs = zip(sample, specs, map(TensorSpec.of, self.model.main.inputs), strict=True)
        try:
            return sample, self.device.values([convert(*each) for each in inputs])
        except CannotRunError as error:
            return sample, error.with_traceback(None)

    def searching_cases(self, specs: Specs) -> Iterator[Case]:
        """An endless series. Each is worked out once."""
        for number in count():
            if number == len(self._cases):
                self._cases.append(self.case(searching_sample(specs, number), specs))
            yield self._cases[number]


class Expectations:
    """Drops the least recently used first."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[bytes, Specs], tuple[Expectation, int]] = OrderedDict()

    def take(self, source: bytes, specs: Specs) -> Expectation:
        """It is the caller's alone until it is put back."""
        kept = self._kept.pop((source, specs), None)
        return kept[0] if kept else Expectation(source, thorough=False)

    def put(self, source: bytes, specs: Specs, expectation: Expectation) -> None:
        self._kept[source, specs] = expectation, expectation.nbytes
        total = sum(size for _, size in self._kept.values())
        while total > _KEPT_BYTES:
            total -= self._kept.popitem(last=False)[1][1]
