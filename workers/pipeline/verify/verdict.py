"""Check a compiled file against the model that it was compiled from."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from farm.spec.build import Check
from farm.spec.errors import ModelError
from farm.spec.verdict import Verdict, VerifyOptions
from workers.npu.errors import NpuError
from workers.pipeline.channels.kept import Kept
from workers.pipeline.execute.samples import Sample, TensorSpec, searching_sample, seeded_samples
from workers.pipeline.execute.user_samples import read_samples
from workers.pipeline.graph.model import Subgraph, Tensor
from workers.pipeline.image import Image
from workers.pipeline.verify.budget import MOST_WHEN_IN_DOUBT, affordable_inputs
from workers.pipeline.verify.errors import check_from_error
from workers.pipeline.verify.expectation import Expectation, Expectations, Specs
from workers.pipeline.verify.hazards import check_hazards
from workers.pipeline.verify.layers import WEIGHTED
from workers.pipeline.verify.side_by_side import SideBySide

_DEFAULTS = VerifyOptions()
_expectations = Expectations()


def quick_verify(image: Image, source: bytes, accelerator: str, is_narrowed: bool = False) -> Verdict:
    """The check that every build gets. Its verdict does not depend on whether tflite-micro is installed.

    `is_narrowed` saves the time of finding out that channels were removed.
    """
    specs = _input_specs(image)
    expectation = _expectations.take(source, specs)

    def run(trial: SideBySide) -> Verdict:
        cases = expectation.searching_cases(specs)
        return trial.run(next(cases) for _ in _turns(trial, affordable_inputs(image, expectation.model)))

    verdict = _judge(image, expectation, accelerator, run, False, is_narrowed)
    _expectations.put(source, specs, expectation)
    return verdict


def verify(
    image: Image, source: bytes, options: VerifyOptions = _DEFAULTS, samples: Sequence[tuple[str, bytes]] = ()
) -> Verdict:
    """The thorough check. `samples` are the names and contents of the user's .npy or .npz files."""
    expectation = Expectation(source, thorough=True)
    specs = _input_specs(image)

    def inputs(trial: SideBySide) -> Iterator[Sample]:
        if samples:
            yield from read_samples(samples, expectation.model.main.inputs, specs)
            return
        yield from seeded_samples(specs, options.random_inputs, options.seed)
        for turn in _turns(trial, affordable_inputs(image, expectation.model)):
            yield searching_sample(specs, turn)

    def run(trial: SideBySide) -> Verdict:
        return trial.run(expectation.case(sample, specs) for sample in inputs(trial))

    return _judge(image, expectation, options.accelerator, run, True, False)


def _turns(trial: SideBySide, affordable: int) -> Iterator[int]:
    """Numbers for the inputs that the budget allows, and for more while some layer is in doubt."""
    turn = 0
    while turn < affordable or (turn < MOST_WHEN_IN_DOUBT and not trial.is_conclusive):
        yield turn
        turn += 1


def _judge(
    image: Image,
    expectation: Expectation,
    accelerator: str | None,
    run: Callable[[SideBySide], Verdict],
    thorough: bool,
    is_narrowed: bool,
) -> Verdict:
    hazards = check_hazards(image, accelerator)
    if problem := _interface_problem(image.model.main, expectation.model.main):
        return Verdict(hazards, Check("fail", f"The file was not compiled from this model: {problem}."))
    trial_with = partial(SideBySide, image, expectation, hazards, thorough)
    try:
        return (
            run(trial_with(expectation.kept))
            if is_narrowed
            else _whole_or_narrowed(expectation, trial_with, run)
        )
    except (NpuError, ModelError) as error:
        return Verdict(hazards, check_from_error(error))


def _whole_or_narrowed(
    expectation: Expectation, trial_with: Callable[[Kept], SideBySide], run: Callable[[SideBySide], Verdict]
) -> Verdict:
    """A file does not say whether a tune removed channels from it. The layers that are found in it do."""
    whole = trial_with({})
    verdict = run(whole)
    weighted = (each for each, operator in expectation.layers.producers.items() if operator.kind in WEIGHTED)
    if whole.found.issuperset(weighted) or 2 * len(whole.found & expectation.kept.keys()) >= len(
        expectation.kept
    ):
        return verdict
    narrow = trial_with(expectation.kept)
    other = run(narrow)
    return other if len(narrow.found) > len(whole.found) else verdict


def _input_specs(image: Image) -> Specs:
    model = image.model
    if not image.streams:
        raise ModelError("The file to verify has nothing for the NPU. Give the one that the compiler wrote.")
    return tuple(_input_spec(tensor, model.main) for tensor in model.main.inputs)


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
            return TensorSpec.of(operator.outputs[0]).in_floats(spec.dtype)
    return spec
