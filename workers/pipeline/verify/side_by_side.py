"""Runs a compiled file on inputs whose reference results are known, and sums up what it sees."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from farm.spec.build import Check
from farm.spec.errors import ModelError
from farm.spec.verdict import Difference, Verdict
from workers.npu.errors import NpuError
from workers.npu.memory import Array
from workers.pipeline.channels.kept import Kept, kept_values
from workers.pipeline.execute.device import Device, Watcher
from workers.pipeline.execute.reference import CannotRunError
from workers.pipeline.execute.samples import Sample, TensorSpec, convert
from workers.pipeline.graph.flow import shaped_by_data
from workers.pipeline.graph.model import Tensor
from workers.pipeline.image import Image
from workers.pipeline.verify.agreement import Comparison
from workers.pipeline.verify.errors import check_from_error
from workers.pipeline.verify.evidence import Evidence
from workers.pipeline.verify.expectation import Case, Expectation
from workers.pipeline.verify.finder import Hints


class SideBySide:
    def __init__(
        self, image: Image, expectation: Expectation, hazards: Check, thorough: bool, kept: Kept
    ) -> None:
        """A thorough trial may use tflite-micro, and also measures what the layers' errors add up to.

        The file is taken to have only the `kept` channels of the source's layers.
        """
        self._kept = kept
        self.found: set[Tensor] = set()  # in the file, on some input
        self._layers, self._reference = expectation.layers, expectation.device.cpu
        self._corrected = Device(image, thorough)  # gets the reference's values after each layer
        self._plain = Device(image) if thorough else None
        self._plain_backlog: list[Sample] = []
        self._hints: Hints = {}
        self._evidence = Evidence(self._layers, lambda: self._reference.missing)
        self._first_lost: dict[Tensor, int] = {}  # on which input
        self._verdict = Verdict(hazards, Check("skipped", ""), layers=len(self._layers.computing))

    @property
    def is_conclusive(self) -> bool:
        """Whether the inputs so far have shown something about every layer."""
        return bool(self._verdict.samples) and not self._evidence.lost()

    def run(self, cases: Iterable[Case]) -> Verdict:
        refusal = None
        for number, (sample, expected) in enumerate(cases):
            if isinstance(expected, CannotRunError):
                refusal = Check("skipped", f"The reference cannot run the model: {expected}")
            elif failure := self._try(number, sample, expected):
                return failure
        if refusal and not self._verdict.samples:
            return replace(self._verdict, reference=refusal)
        if lost := self._evidence.lost():
            return self._failure(lost[0], None, self._first_lost.get(lost[0], 0))
        return self._success()

    def _try(self, number: int, sample: Sample, expected: Mapping[Tensor, Array]) -> Verdict | None:
        """The verdict, if this input settles it."""
        for tensor in self._layers.graph.outputs:
            if expected[tensor].shape != tensor.shape:
                reason = (
                    f"The output {tensor.name!r} has the shape {list(expected[tensor].shape)} at run time"
                )
                is_meant = tensor in shaped_by_data(self._layers.graph.operators)
                check = Check("skipped" if is_meant else "fail", f"{reason}, not {list(tensor.shape)}.")
                return self._stopped(check, [tensor], number)
        comparison = Comparison(
            self._layers, expected, self._reference, self._corrected, self._hints, self._kept
        )
        try:
            outputs = self._outputs(self._corrected, sample, comparison)
            self._count(comparison, sample, outputs)
        except (NpuError, ModelError) as error:
            return self._stopped(
                check_from_error(error), self._evidence.add(comparison.found(), expected), number
            )
        finally:
            self.found |= comparison.found()
        lost = self._evidence.add(comparison.found(), kept_values(expected, self._kept))
        self._first_lost = dict.fromkeys(lost, number) | self._first_lost
        errors = comparison.wrong_tensors(outputs)
        if not errors and not any(map(self._evidence.was_proven, lost)):
            return None
        first = min([*errors, *lost], key=self._order)
        errors |= dict(comparison.wrong_moves_before(first))
        first = min([first, *errors], key=self._order)
        return self._failure(first, errors.get(first), number)

    def _order(self, tensor: Tensor) -> int:
        return self._layers.numbers.get(tensor, -1)

    def _count(self, comparison: Comparison, sample: Sample, outputs: list[Array]) -> None:
        verdict = self._verdict
        layer_error = max(verdict.layer_error, comparison.largest_error)
        # Until a value has been replaced, the two devices would do the same.
        self._plain_backlog.append(sample)
        while self._plain and layer_error and self._plain_backlog:
            outputs = self._outputs(self._plain, self._plain_backlog.pop(0))
        errors = [
            comparison.output_error(tensor, values)
            for tensor, values in zip(self._layers.graph.outputs, outputs, strict=True)
            if tensor.quantization or tensor.is_float
        ]
        found = len(comparison.found().intersection(self._layers.computing))
        self._verdict = replace(
            verdict,
            samples=verdict.samples + 1,
            layers_compared=min(found, verdict.layers_compared) if verdict.samples else found,
            layer_error=layer_error,
            output_error=max([verdict.output_error, *errors]),
        )

    def _outputs(self, device: Device, sample: Sample, watcher: Watcher | None = None) -> list[Array]:
        tensors = zip(device.image.model.main.outputs, self._layers.graph.outputs, strict=True)
        return [
            convert(values, TensorSpec.of(ours), TensorSpec.of(theirs))
            for values, (ours, theirs) in zip(device.invoke(sample, watcher), tensors, strict=True)
        ]

    def _difference(self, tensor: Tensor, error: float | None, sample: int) -> Difference:
        operator = self._layers.producers.get(tensor)
        if operator is None:
            return Difference(-1, "OUTPUT", tensor.name, sample, error)
        index = self._layers.graph.operators.index(operator)
        return Difference(index, operator.label, tensor.name, sample, error)

    def _stopped(self, check: Check, unreached: list[Tensor], sample: int) -> Verdict:
        """The file could not be run to its end."""
        is_blamed = unreached and check.result == "fail"
        difference = self._difference(unreached[0], None, sample) if is_blamed else None
        return replace(self._verdict, reference=check, first_difference=difference)

    def _failure(self, tensor: Tensor, error: float | None, sample: int) -> Verdict:
        difference = self._difference(tensor, error, sample)
        stood_in_on_both_sides = {operator.label for operator in self._corrected.cpu.missing}
        for operator in self._layers.graph.operators[: difference.index + 1]:
            if operator in self._reference.missing and operator.label not in stood_in_on_both_sides:
                reason = f"The reference cannot run {operator.label}, so what follows it cannot be checked."
                return replace(self._verdict, reference=Check("skipped", reason))
        extent = "nothing in the file resembles it" if error is None else f"it is up to {_steps(error)} off"
        reason = f"The first layer that differs is operator {difference.index}, {difference.operator} "
        reason += f"{tensor.name!r}: on input {sample}, {extent}."
        return replace(self._verdict, reference=Check("fail", reason), first_difference=difference)

    def _success(self) -> Verdict:
        verdict = self._verdict
        reason = (
            f"On {verdict.samples} input{'s' * (verdict.samples > 1)}, the outputs and "
            f"{verdict.layers_compared} of {verdict.layers} layers agree with the reference kernels"
        )
        if verdict.layer_error or verdict.output_error:
            reason += (
                f", within {_steps(max(verdict.layer_error, 0 if self._plain else verdict.output_error))}"
            )
            reason += (
                f" in a layer and {verdict.output_error:g} at the outputs." if self._plain else " in a layer."
            )
        else:
            reason += " exactly."
        missing = sorted({each.label for each in self._reference.missing + self._corrected.cpu.missing})
        if missing:
            reason = f"The reference cannot run {', '.join(missing)}, so seeded values stood in. {reason}"
        return replace(verdict, reference=Check("skipped" if missing else "pass", reason))


def _steps(error: float) -> str:
    return f"{error:g} quantisation step{'s' * (error != 1)}"
