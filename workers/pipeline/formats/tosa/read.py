"""From the bytes of a .tosa file to a `Model`, without the operators' attributes or the constants' values."""

from dataclasses import dataclass

from farm.spec.errors import ModelError
from workers.pipeline.formats.table import Allowance, Table, field_names, item, within_bounds
from workers.pipeline.formats.tflite.source import check_tensor
from workers.pipeline.graph.errors import damaged
from workers.pipeline.graph.model import Operator, Subgraph, Tensor

MAX_ITEMS = 1_000_000

# The fields of each table, in the order of TOSA's tosa.fbs.
GRAPH = field_names("version regions")
REGION = field_names("label blocks")
BLOCK = field_names("label operators tensors inputs outputs shapes")
TENSOR = field_names("label shape type data")
OPERATOR = field_names("kind attribute_type attribute inputs outputs")

KINDS = """
    UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D
    CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND
    LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS
    BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER
    GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE
    REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP
    VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE
""".split()  # noqa: SIM905
DTYPES = dict(enumerate(("bool", "int4", "int8", "int16", "int32", "int48"), start=1))
CONVOLUTIONS = {"CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"}
MOVES = {"CONCAT", "IDENTITY", "PAD", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE"}

_CONSTANTS = {"CONST", "CONST_SHAPE"}
_UNCHECKABLE = {"COND_IF", "WHILE_LOOP", "VARIABLE", "VARIABLE_WRITE", "VARIABLE_READ", "CUSTOM"}
_EDGE_TYPES = ("bool", "int8", "int16", "int32")


@dataclass(frozen=True, eq=False)
class TosaGraph:
    file: bytes
    graph: Subgraph  # its operators leave out those that only give a constant
    indices: dict[Operator, int]  # among all of the file's operators
    root: Table
    region: Table
    block: Table


def read_tosa(file: bytes) -> TosaGraph:
    """Raises `ModelError` unless it is one block of TOSA 1.0's integer operators."""
    with within_bounds(file):
        take, root = Allowance(MAX_ITEMS), Table(memoryview(file), 0)
        _check_version(root.table(GRAPH.version))
        regions = take.tables(root, GRAPH.regions)
        blocks = take.tables(item(regions, 0, "region"), REGION.blocks)
        graph, indices = _block(item(blocks, 0, "block"), take)
    if len(regions) + len(blocks) > 2:
        raise ModelError("The TOSA graph has several blocks, and only one is supported.")
    if not graph.operators or not graph.inputs or not graph.outputs:
        raise ModelError("The model has no operators, inputs or outputs, so there is nothing to compile.")
    for tensor in graph.inputs + graph.outputs:
        if tensor.dtype not in _EDGE_TYPES:
            raise ModelError(
                f"The input or output {tensor.name!r} is {tensor.dtype}, which is not supported."
            )
    read = {tensor for operator in graph.operators for tensor in operator.inputs}
    if unused := [tensor.name for tensor in graph.inputs if tensor not in read]:
        raise ModelError(f"No operator reads the input {unused[0]!r}, so Vela gives it no place. Remove it.")
    return TosaGraph(file, graph, indices, root, regions[0], blocks[0])


def _check_version(version: Table | None) -> None:
    if version is None:
        raise damaged("it has no TOSA version")
    major, minor = version.scalar(0, "i", -1), version.scalar(1, "i", -1)
    if major != 1:
        raise ModelError(
            f"The graph is TOSA {major}.{minor}, and Vela takes TOSA 1.0. Export it again as that."
        )


def _block(block: Table, take: Allowance) -> tuple[Subgraph, dict[Operator, int]]:
    listed = [_tensor(each, take) for each in take.tables(block, BLOCK.tensors)]
    listed += [Tensor(take.text(each.blob(0)), "shape", ()) for each in take.tables(block, BLOCK.shapes)]
    tensors = {tensor.name: tensor for tensor in listed}

    def named(table: Table, field: int) -> list[Tensor]:
        take.spend(table.length(field))
        try:
            return [tensors[take.text(name)] for name in table.texts(field)]
        except KeyError as error:
            raise damaged(f"it refers to the tensor {error}, which it does not list") from None

    indices = {}
    for index, table in enumerate(take.tables(block, BLOCK.operators)):
        code = table.scalar(OPERATOR.kind, "I")
        kind = KINDS[code] if code < len(KINDS) else f"operator {code}"
        operator = Operator(kind, named(table, OPERATOR.inputs), named(table, OPERATOR.outputs))
        if kind in _UNCHECKABLE or kind not in KINDS[1:]:
            raise ModelError(
                f"The TOSA graph has {kind} {operator.name!r}. Only TOSA 1.0's operators are supported, "
                "without control flow, variables or custom operators."
            )
        if kind in _CONSTANTS:
            for tensor in operator.outputs:
                tensor.data = b""
        elif not operator.inputs or not operator.outputs:
            raise damaged(f"a {kind} has no inputs or no outputs")
        else:
            indices[operator] = index
    return Subgraph(named(block, BLOCK.inputs), named(block, BLOCK.outputs), list(indices)), indices


def _tensor(table: Table, take: Allowance) -> Tensor:
    name, dtype = take.text(table.blob(TENSOR.label)), DTYPES.get(table.scalar(TENSOR.type, "I"))
    if dtype is None:
        raise ModelError(
            f"The TOSA graph is not quantised: its tensor {name!r} is not an integer. "
            "An Ethos-U runs only integer models: export it again for TOSA's INT profile."
        )
    tensor = Tensor(name, dtype, take.numbers(table, TENSOR.shape, "i"))
    check_tensor(tensor)
    return tensor
