"""From the bytes of a .tflite file to a `Model`. Constants stay views of those bytes."""

from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from farm.spec.errors import ModelError
from workers.pipeline.formats.table import Table, field_names, item, within_bounds
from workers.pipeline.graph.errors import damaged
from workers.pipeline.graph.model import (
    ABSENT,
    Model,
    Operator,
    Quantization,
    Signature,
    Subgraph,
    Tensor,
)

MAX_SUBGRAPHS = 1_000
MAX_OPERATORS = 50_000  # in one subgraph
MAX_TENSORS = 200_000


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


# The fields of each table, in the order of TFLite's schema.fbs.
_MODEL = field_names("version codes subgraphs description buffers metadata_buffer metadata signatures")
_CODE = field_names("short_code custom_code version code")
_BUFFER = field_names("data offset size")
_SUBGRAPH = field_names("tensors inputs outputs operators label")
_TENSOR = field_names("shape type buffer label quantization is_variable sparsity signature has_rank")
_QUANTIZATION = field_names("min max scales zero_points details_type details axis")
_OPERATOR = field_names(
    "code inputs outputs options_type options custom_options custom_format mutating intermediates "
    "large_offset large_size options2_type options2"
)
_METADATA = field_names("label buffer")
_SIGNATURE = field_names("inputs outputs key tag subgraph")
_TENSOR_MAP = field_names("label tensor")

_KINDS = _names(schema.BuiltinOperator)
_DTYPES = {code: name.lower() for code, name in _names(schema.TensorType).items()}


def read_model(file: bytes) -> Model:
    with within_bounds(file):
        return _Reader(file).model()


class _Reader:
    def __init__(self, file: bytes) -> None:
        self._file = file
        self._root = Table(memoryview(file), 0)
        self._buffers = [self._buffer(table) for table in self._root.tables(_MODEL.buffers)]
        self._codes = self._root.tables(_MODEL.codes)

    def model(self) -> Model:
        tables = _at_most(MAX_SUBGRAPHS, self._root, _MODEL.subgraphs, "subgraphs")
        subgraphs = [self._subgraph(table) for table in tables]
        if not subgraphs:
            raise damaged("it holds no graph")
        metadata = {
            table.text(_METADATA.label) or "": bytes(self._data(table.scalar(_METADATA.buffer, "I")) or b"")
            for table in self._root.tables(_MODEL.metadata)
        }
        signatures = [_signature(table, subgraphs) for table in self._root.tables(_MODEL.signatures)]
        return Model(subgraphs, metadata, signatures, self._root.text(_MODEL.description))

    def _buffer(self, table: Table) -> memoryview | None:
        offset = table.scalar(_BUFFER.offset, "Q")
        if offset > 1:
            return self._appended(offset, table.scalar(_BUFFER.size, "Q")) or None
        return table.blob(_BUFFER.data) or None

    def _appended(self, offset: int, size: int) -> memoryview:
        """Data that the converter stored after the flatbuffer."""
        if offset + size > len(self._file):
            raise ValueError
        return memoryview(self._file)[offset : offset + size]

    def _data(self, index: int) -> memoryview | None:
        return item(self._buffers, index, "buffer")

    def _subgraph(self, table: Table) -> Subgraph:
        tensors = [self._tensor(each) for each in _at_most(MAX_TENSORS, table, _SUBGRAPH.tensors, "tensors")]
        operators = _at_most(MAX_OPERATORS, table, _SUBGRAPH.operators, "operators")
        return Subgraph(
            _operands(table, _SUBGRAPH.inputs, tensors),
            _operands(table, _SUBGRAPH.outputs, tensors),
            [self._operator(each, tensors) for each in operators],
            tensors,
            table.text(_SUBGRAPH.label),
        )

    def _tensor(self, table: Table) -> Tensor:
        dtype = _DTYPES.get(table.scalar(_TENSOR.type, "b"))
        if dtype is None:
            raise damaged("a tensor has an unknown type")
        if table.table(_TENSOR.sparsity):
            raise ModelError(
                "The model stores tensors in sparse form, which Vela would misread. "
                "Convert it again without Optimize.EXPERIMENTAL_SPARSITY: zeros still compress."
            )
        return Tensor(
            table.text(_TENSOR.label) or "",
            dtype,
            table.numbers(_TENSOR.shape, "i"),
            _quantization(table.table(_TENSOR.quantization)),
            self._data(table.scalar(_TENSOR.buffer, "I")),
            table.numbers(_TENSOR.signature, "i") or None,
            bool(table.scalar(_TENSOR.is_variable, "B")),
            bool(table.scalar(_TENSOR.has_rank, "B")),
        )

    def _operator(self, table: Table, tensors: list[Tensor]) -> Operator:
        code = item(self._codes, table.scalar(_OPERATOR.code, "I"), "operator code")
        number = max(code.scalar(_CODE.short_code, "b"), code.scalar(_CODE.code, "i"))
        if number not in _KINDS:
            raise damaged(f"it uses operator number {number}, which LiteRT does not know")
        kind = _KINDS[number]
        return Operator(
            kind,
            [ABSENT if i == -1 else item(tensors, i, "tensor") for i in table.numbers(_OPERATOR.inputs, "i")],
            _operands(table, _OPERATOR.outputs, tensors),
            self._options(table),
            (code.text(_CODE.custom_code) or "") if kind == "CUSTOM" else None,
            self._custom_options(table),
            code.scalar(_CODE.version, "i", default=1),
            _operands(table, _OPERATOR.intermediates, tensors),
        )

    def _options(self, operator: Table) -> Any:
        for type_field, field, create in (
            (_OPERATOR.options_type, _OPERATOR.options, schema.BuiltinOptionsCreator),
            (_OPERATOR.options2_type, _OPERATOR.options2, schema.BuiltinOptions2Creator),
        ):
            if options := operator.table(field):
                return create(  # type: ignore[no-untyped-call]
                    operator.scalar(type_field, "B"), flatbuffers.Table(self._file, options.position)
                )
        return None

    def _custom_options(self, operator: Table) -> bytes | None:
        offset = operator.scalar(_OPERATOR.large_offset, "Q")
        if offset > 1:
            return bytes(self._appended(offset, operator.scalar(_OPERATOR.large_size, "Q")))
        return bytes(operator.blob(_OPERATOR.custom_options)) or None


def _at_most(limit: int, table: Table, field: int, what: str) -> list[Table]:
    if (count := table.length(field)) > limit:
        raise ModelError(
            f"The model has {count:,} {what}; the limit is {limit:,}. Split it into smaller models."
        )
    return table.tables(field)


def _operands(table: Table, field: int, tensors: list[Tensor]) -> list[Tensor]:
    return [item(tensors, index, "tensor") for index in table.numbers(field, "i")]


def _quantization(table: Table | None) -> Quantization | None:
    if table is None:
        return None
    scales = table.numbers(_QUANTIZATION.scales, "f")
    zero_points = table.numbers(_QUANTIZATION.zero_points, "q")
    if not scales or not zero_points:
        return None
    return Quantization(scales, zero_points, table.scalar(_QUANTIZATION.axis, "i"))


def _signature(table: Table, subgraphs: list[Subgraph]) -> Signature:
    index = table.scalar(_SIGNATURE.subgraph, "I")
    tensors = item(subgraphs, index, "subgraph").tensors

    def named(field: int) -> dict[str, Tensor]:
        return {
            entry.text(_TENSOR_MAP.label) or "": item(
                tensors, entry.scalar(_TENSOR_MAP.tensor, "I"), "tensor"
            )
            for entry in table.tables(field)
        }

    return Signature(table.text(_SIGNATURE.key), index, named(_SIGNATURE.inputs), named(_SIGNATURE.outputs))
