"""Our TFLite reader against the `tflite` package, whose accessors are generated from the schema."""

import numpy as np
import pytest
import tflite
from flatbuffers.number_types import Int32Flags

from examples.models import EXAMPLES
from tests.support.builds import FAMILIES, example, stock
from tests.support.operator_models import OPERATORS, U85_OPERATORS, operator_model
from tests.support.stateful_models import accumulators, counted_loop
from tests.support.tuning import Tuner
from tests.support.zoo import ZOO, needs_zoo
from workers.pipeline.formats.tflite.graph import ABSENT
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model


def names(enumeration):
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


KINDS, DTYPES, OPTIONS = map(names, (tflite.BuiltinOperator, tflite.TensorType, tflite.BuiltinOptions))


def items(table, field):
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def blob(table, field):
    return getattr(table, f"{field}AsNumpy")().tobytes() if getattr(table, f"{field}Length")() else b""


def kind_of(code):
    """Runtimes take the larger of two fields. The package's BuiltinCode() hides the newer one below 127."""
    at = code._tab.Offset(10)
    newer = code._tab.Get(Int32Flags, code._tab.Pos + at) if at else 0
    return KINDS[max(code.DeprecatedBuiltinCode(), newer)]


def assert_read_alike(file):
    ours, theirs = read_model(file), tflite.Model.GetRootAs(file)
    buffers = [blob(buffer, "Data") for buffer in items(theirs, "Buffers")]
    assert ours.metadata == {
        each.Name().decode(): buffers[each.Buffer()] for each in items(theirs, "Metadata")
    }
    for graph, table in zip(ours.subgraphs, items(theirs, "Subgraphs"), strict=True):
        indices = {tensor: index for index, tensor in enumerate(graph.tensors)} | {ABSENT: -1}
        assert_same_operands(graph, table, indices, "Inputs", "Outputs")
        for tensor, other in zip(graph.tensors, items(table, "Tensors"), strict=True):
            assert_same_tensor(tensor, other)
            assert bytes(tensor.data or b"") == buffers[other.Buffer()]
        for operator, other in zip(graph.operators, items(table, "Operators"), strict=True):
            code = theirs.OperatorCodes(other.OpcodeIndex())
            assert (operator.kind, operator.version) == (kind_of(code), code.Version())
            assert operator.custom_code == (code.CustomCode().decode() if operator.kind == "CUSTOM" else None)
            assert (operator.custom_options or b"") == blob(other, "CustomOptions")
            assert_same_operands(operator, other, indices, "Inputs", "Outputs", "Intermediates")
            assert_same_options(operator.options, other)


def assert_same_operands(ours, theirs, indices, *fields):
    for field in fields:
        assert [indices[tensor] for tensor in getattr(ours, field.lower())] == items(theirs, field)


def assert_same_tensor(ours, theirs):
    assert (ours.name, ours.dtype) == ((theirs.Name() or b"").decode(), DTYPES[theirs.Type()].lower())
    assert (ours.is_variable, ours.has_rank) == (theirs.IsVariable(), theirs.HasRank())
    assert list(ours.shape) == items(theirs, "Shape")
    assert list(ours.signature or ()) == items(theirs, "ShapeSignature")
    table = theirs.Quantization()
    if table and table.ScaleLength() and table.ZeroPointLength():
        assert list(ours.quantization.scales) == table.ScaleAsNumpy().tolist()
        assert list(ours.quantization.zero_points) == table.ZeroPointAsNumpy().tolist()
        assert ours.quantization.axis == table.QuantizedDimension()
    else:
        assert ours.quantization is None


def assert_same_options(ours, operator):
    table = operator.BuiltinOptions()
    if table is None or not operator.BuiltinOptionsType():
        assert ours is None
        return
    name = OPTIONS[operator.BuiltinOptionsType()]
    assert type(ours).__name__ == f"{name}T"
    theirs = getattr(tflite, name)()
    theirs.Init(table.Bytes, table.Pos)
    fields = {field[0].upper() + field[1:]: value for field, value in vars(ours).items()}
    accessors = {
        each for each in vars(type(theirs)) if each[0].isupper() and not each.startswith("GetRootAs")
    }
    for field in accessors - {"Init", f"{name}BufferHasIdentifier"}:
        if f"{field}Length" in accessors:
            assert np.ravel([] if fields[field] is None else fields[field]).tolist() == items(theirs, field)
        elif not field.endswith(("Length", "AsNumpy", "IsNone")):
            value = getattr(theirs, field)()
            assert fields[field] in (value, value.decode() if isinstance(value, bytes) else value)


def test_generated_models():
    operators = [operator_model(name, "int8") for name in OPERATORS | U85_OPERATORS]
    for file in (*operators, *map(example, EXAMPLES), accumulators(), counted_loop()):
        assert_read_alike(file)


@pytest.mark.parametrize("target", FAMILIES)
def test_velas_files(target):
    for model in ("segmenter", accumulators()):
        assert_read_alike(stock(model, target))


def test_a_tuned_file():
    assert_read_alike(Tuner(example("keyword_spotter")).candidates()[0].file)


@needs_zoo
def test_the_converters_files_before_and_after_we_write_them():
    paths = [path for path in sorted(ZOO.glob("*.tflite")) if path.stat().st_size < 400_000]
    assert paths
    for path in paths:
        assert_read_alike(path.read_bytes())
        assert_read_alike(write_model(read_model(path.read_bytes())))
