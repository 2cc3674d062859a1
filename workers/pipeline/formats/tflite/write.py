"""From a `Model` to the bytes of a .tflite file."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from workers.pipeline.formats.tflite.graph import ABSENT, Model, Operator, Signature, Subgraph, Tensor

ALIGNMENT = 16  # the Ethos-U driver needs this of command streams and constants
_SCHEMA_VERSION = 3


def write_model(model: Model) -> bytes:
    writer = _Writer()
    indices = [_tensor_indices(subgraph) for subgraph in model.subgraphs]
    packed = schema.ModelT(
        version=_SCHEMA_VERSION,
        description=model.description,
        subgraphs=[writer.subgraph(*pair) for pair in zip(model.subgraphs, indices, strict=True)],
        metadata=[schema.MetadataT(name, writer.buffer(data)) for name, data in model.metadata.items()],
        signatureDefs=[_signature(each, indices[each.subgraph]) for each in model.signatures] or None,
        operatorCodes=[_operator_code(*code) for code in writer.codes],
        buffers=writer.buffers,
    )
    builder = flatbuffers.Builder(sum(len(buffer.data) + 64 for buffer in writer.buffers) + 4096)
    builder.Finish(packed.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class _AlignedBuffer:
    """A buffer that packs itself aligned, as the schema asks. `schema.BufferT` ignores that."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        vector = None
        if self.data:
            builder.Prep(ALIGNMENT, len(self.data))
            vector = builder.CreateByteVector(bytes(self.data))
        schema.BufferStart(builder)
        if vector is not None:
            schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


class _Writer:
    def __init__(self) -> None:
        self.buffers = [_AlignedBuffer(b"")]
        self.codes: dict[tuple[str, str | None, int], int] = {}
        self._buffer_indices: dict[int, int] = {}

    def buffer(self, data: bytes | memoryview | None) -> int:
        """The index of the buffer for `data`. Tensors that hold the same object share one."""
        if not data:
            return 0
        if id(data) not in self._buffer_indices:
            self._buffer_indices[id(data)] = len(self.buffers)
            self.buffers.append(_AlignedBuffer(data))
        return self._buffer_indices[id(data)]

    def subgraph(self, subgraph: Subgraph, indices: dict[Tensor, int]) -> Any:
        return schema.SubGraphT(
            tensors=[self._tensor(tensor) for tensor in indices],
            inputs=[indices[tensor] for tensor in subgraph.inputs],
            outputs=[indices[tensor] for tensor in subgraph.outputs],
            operators=[self._operator(operator, indices) for operator in subgraph.operators],
            name=subgraph.name,
        )

    def _tensor(self, tensor: Tensor) -> Any:
        packed = schema.TensorT(
            shape=list(tensor.shape),
            type=getattr(schema.TensorType, tensor.dtype.upper()),
            buffer=self.buffer(tensor.data),
            name=tensor.name,
            isVariable=tensor.is_variable,
            shapeSignature=tensor.signature,
            hasRank=tensor.has_rank,
        )
        if quantization := tensor.quantization:
            packed.quantization = schema.QuantizationParametersT(
                scale=np.array(quantization.scales, np.float32),
                zeroPoint=np.array(quantization.zero_points, np.int64),
                quantizedDimension=quantization.axis,
            )
        return packed

    def _operator(self, operator: Operator, indices: dict[Tensor, int]) -> Any:
        code = (operator.kind, operator.custom_code, operator.version)
        packed = schema.OperatorT(
            opcodeIndex=self.codes.setdefault(code, len(self.codes)),
            inputs=[-1 if tensor is ABSENT else indices[tensor] for tensor in operator.inputs],
            outputs=[indices[tensor] for tensor in operator.outputs],
            intermediates=[indices[tensor] for tensor in operator.intermediates] or None,
        )
        if operator.custom_options is not None:
            packed.customOptions = np.frombuffer(operator.custom_options, np.uint8)  # type: ignore[assignment]
        if operator.options is not None:
            table = type(operator.options).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, table):
                packed.builtinOptionsType = getattr(schema.BuiltinOptions, table)
                packed.builtinOptions = operator.options
            else:
                packed.builtinOptions2Type = getattr(schema.BuiltinOptions2, table)
                packed.builtinOptions2 = operator.options
        return packed


def _tensor_indices(subgraph: Subgraph) -> dict[Tensor, int]:
    tensors = dict.fromkeys(subgraph.tensors + subgraph.used_tensors())
    return {tensor: index for index, tensor in enumerate(tensors)}


def _operator_code(kind: str, custom_code: str | None, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, kind)
    short_code = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return schema.OperatorCodeT(short_code, custom_code, version, code)


def _signature(signature: Signature, indices: dict[Tensor, int]) -> Any:
    def entries(named: dict[str, Tensor]) -> list[Any]:
        return [
            schema.TensorMapT(name, indices[tensor]) for name, tensor in named.items() if tensor in indices
        ]

    return schema.SignatureDefT(
        inputs=entries(signature.inputs),
        outputs=entries(signature.outputs),
        signatureKey=signature.key,
        subgraphIndex=signature.subgraph,
    )
