"""Check a compiled file against the model that it was compiled from."""

from collections.abc import Sequence

from msgspec.structs import replace

from farm.spec.build import Check
from farm.spec.errors import ModelError
from farm.spec.verdict import Difference, Verdict, VerifyOptions
from workers.npu.errors import NpuError
from workers.pipeline.execute.device import Device, Watcher
from workers.pipeline.execute.program import Program, check_from_error, load_program
from workers.pipeline.execute.reference import CannotRunError
from workers.pipeline.execute.samples import Array, Sample, TensorSpec, convert, seeded_samples
from workers.pipeline.execute.user_samples import read_samples
from workers.pipeline.formats.tflite.compiled import ARENA_PLAN, is_npu
from workers.pipeline.formats.tflite.graph import Model, Operator, Subgraph, Tensor
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.source import load_source
from workers.pipeline.verify.agreement import Comparison, Layers, Mismatch
from workers.pipeline.verify.hazards import check_hazards

_DEFAULTS = VerifyOptions()


def verify(
    file: bytes, source: bytes, options: VerifyOptions = _DEFAULTS, samples: Sequence[tuple[str, bytes]] = ()
) -> Verdict:
    """`samples` are the names and contents of the user's .npy or .npz files."""
    model, compiled = load_source(source), _read_compiled(file).main
    hazards = check_hazards(file, options.accelerator)
    if problem := _interface_problem(compiled, model.main):
        return Verdict(hazards, Check("fail", f"The file was not compiled from this model: {problem}."))
    specs = [_input_spec(tensor, compiled) for tensor in compiled.inputs]
    inputs = read_samples(samples, model.main.inputs, specs)
    inputs = inputs or seeded_samples(specs, options.random_inputs, options.seed)
    try:
        return _Trial(load_program(file), model, hazards).run(inputs)
    except (NpuError, ModelError) as error:
        return Verdict(hazards, check_from_error(error))


def quick_verify(file: bytes, source: bytes, accelerator: str) -> Verdict:
    """The check that every build gets."""
    return verify(file, source, VerifyOptions(accelerator, random_inputs=1))


def _read_compiled(file: bytes) -> Model:
    if file[4:8] != b"TFL3":
        raise ModelError("The file to verify is not a .tflite file. Give the one that the compiler wrote.")
    model = read_model(file)
    if not any(map(is_npu, model.operators())):
        raise ModelError("The file to verify has nothing for the NPU. Give the one that the compiler wrote.")
    return model


def _interface_problem(compiled: Subgraph, source: Subgraph) -> str | None:
    """Integers may have taken the place of floats, as with --int-io."""
    for role, ours, theirs in (
        ("input", compiled.inputs, source.inputs),
        ("output", compiled.outputs, source.outputs),
    ):
        if len(ours) != len(theirs):
            return f"it has {len(ours)} {role}s, and the model has {len(theirs)}"
        for tensor, original in zip(ours, theirs, strict=True):
            if tensor.size != original.size or not (original.is_float or tensor.dtype == original.dtype):
                return f"its {role} is {_describe(tensor)}, and the model's is {_describe(original)}"
            if not original.is_float and TensorSpec.of(tensor)[2:] != TensorSpec.of(original)[2:]:
                return f"its {role} {tensor.name!r} has another scale or zero point"
    return None


def _describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"


def _input_spec(tensor: Tensor, graph: Subgraph) -> TensorSpec:
    """A float input ranges over what the first QUANTIZE of it can express."""
    spec = TensorSpec.of(tensor)
    for operator in graph.operators:
        if tensor.is_float and operator.kind == "QUANTIZE" and operator.inputs[0] is tensor:
            return TensorSpec.of(operator.outputs[0])._replace(dtype=spec.dtype)
    return spec


class _Recorder(Watcher):
    def __init__(self) -> None:
        self.values: dict[Tensor, Array] = {}

    def tensor(self, tensor: Tensor, values: Array) -> None:
        self.values[tensor] = values


class _Trial:
    """Runs the source and the file side by side, and sums up what it sees."""

    def __init__(self, program: Program, source: Model, hazards: Check) -> None:
        source.metadata.pop(ARENA_PLAN, None)
        self._source, self._compiled = source.main, program.model.main
        self._layers = Layers(source.main)
        self._reference = Device(Program(source, {}, []))
        self._corrected = Device(program)  # gets the reference's values after each layer
        self._plain = Device(program)  # shows what the errors add up to
        self._plain_backlog: list[Sample] = []
        self._verdict = Verdict(hazards, Check("skipped", ""), layers=len(self._layers.computing()))

    def run(self, samples: Sequence[Sample]) -> Verdict:
        refusal = None
        for number, sample in enumerate(samples):
            try:
                expected = self._expected(sample)
            except CannotRunError as error:
                refusal = Check("skipped", f"The reference cannot run the model: {error}")
                continue
            if mismatch := self._compare(sample, expected):
                return self._failure(mismatch, number)
        if refusal and not self._verdict.samples:
            return replace(self._verdict, reference=refusal)
        return self._success()

    def _expected(self, sample: Sample) -> dict[Tensor, Array]:
        recorder = _Recorder()
        outputs = self._reference.invoke(_as(sample, self._compiled.inputs, self._source.inputs), recorder)
        return recorder.values | dict(zip(self._source.outputs, outputs, strict=True))

    def _compare(self, sample: Sample, expected: dict[Tensor, Array]) -> Mismatch | None:
        comparison = Comparison(self._layers, expected, self._corrected.program.kernels)
        outputs = self._outputs(self._corrected, sample, comparison)
        mismatch = comparison.first_mismatch(outputs)
        verdict = self._verdict
        layer_error = max(verdict.layer_error, comparison.largest_error)
        # Until a value has been replaced, the two devices would do the same.
        self._plain_backlog.append(sample)
        while layer_error and self._plain_backlog:
            outputs = self._outputs(self._plain, self._plain_backlog.pop(0))
        errors = [
            comparison.output_error(tensor, values)
            for tensor, values in zip(self._source.outputs, outputs, strict=True)
            if tensor.quantization or tensor.is_float
        ]
        found = sum(map(comparison.is_found, self._layers.computing()))
        self._verdict = replace(
            verdict,
            samples=verdict.samples + 1,
            layers_compared=min(found, verdict.layers_compared) if verdict.samples else found,
            layer_error=layer_error,
            output_error=max([verdict.output_error, *errors]),
        )
        return mismatch

    def _outputs(self, device: Device, sample: Sample, watcher: Watcher | None = None) -> list[Array]:
        return _as(device.invoke(sample, watcher), self._compiled.outputs, self._source.outputs)

    def _failure(self, mismatch: Mismatch, sample: int) -> Verdict:
        tensor, error = mismatch
        operators, operator = self._source.operators, self._layers.producers.get(tensor)
        index, kind = (operators.index(operator), operator.label) if operator else (-1, "OUTPUT")
        extent = "nothing in the file resembles it" if error is None else f"it is up to {_steps(error)} off"
        reason = f"The first layer that differs is operator {index}, {kind} {tensor.name!r}: "
        reason += f"on input {sample}, {extent}."
        if excuse := self._excuse(operators[: index + 1]):
            return replace(self._verdict, reference=Check("skipped", excuse))
        difference = Difference(index, kind, tensor.name, sample, error)
        return replace(self._verdict, reference=Check("fail", reason), first_difference=difference)

    def _excuse(self, operators: list[Operator]) -> str | None:
        """Why a difference after these operators of the source would prove nothing."""
        stood_in_on_both_sides = {operator.name for operator in self._corrected.cpu.missing}
        for operator in operators:
            if self._reference.cpu.drifts(operator):
                return "LiteRT's LSTM rounds unlike the NPU's: install tflite-micro to check this model."
            if operator in self._reference.cpu.missing and operator.name not in stood_in_on_both_sides:
                return f"The reference cannot run {operator.label}, so what follows it cannot be checked."
        return None

    def _success(self) -> Verdict:
        verdict = self._verdict
        reason = (
            f"On {verdict.samples} input{'s' * (verdict.samples > 1)}, the outputs and "
            f"{verdict.layers_compared} of {verdict.layers} layers agree with the reference kernels"
        )
        if verdict.layer_error or verdict.output_error:
            reason += f", within {_steps(verdict.layer_error)} in a layer"
            reason += f" and {verdict.output_error:g} at the outputs."
        else:
            reason += " exactly."
        missing = sorted({each.label for each in self._reference.cpu.missing + self._corrected.cpu.missing})
        if missing:
            reason = f"The reference cannot run {', '.join(missing)}, so seeded values stood in. {reason}"
        return replace(verdict, reference=Check("skipped" if missing else "pass", reason))


def _as(values: Sequence[Array], tensors: Sequence[Tensor], targets: Sequence[Tensor]) -> list[Array]:
    return [
        convert(each, TensorSpec.of(tensor), TensorSpec.of(target))
        for each, tensor, target in zip(values, tensors, targets, strict=True)
    ]


def _steps(error: float) -> str:
    return f"{error:g} quantisation step{'s' * (error != 1)}"
