"""Between a .tflite file as Vela packages it and an Image."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from farm.spec.errors import ModelError
from workers.pipeline.formats.tflite.compiled import arena_offsets, caches, npu_operators, set_arena_offsets
from workers.pipeline.formats.tflite.reserve import runtime_bytes
from workers.pipeline.formats.tflite.resident import kept_bytes, with_keeper, with_loader
from workers.pipeline.formats.tflite.write import ALIGNMENT, write_model
from workers.pipeline.graph.model import Model, Operator, Subgraph, Tensor
from workers.pipeline.image import KEEPER, LOADER, Image, Stream


def image_of(model: Model, file: bytes) -> Image:
    """`model` is `file` as read. A source model gives an Image with no streams, and needs no file."""
    return TfliteContainer(model, file).image()


class TfliteContainer:
    copies_inputs = isolates_streams = False

    def __init__(self, model: Model, file: bytes) -> None:
        self.model = model
        self._file = file
        self._operators = npu_operators(model)
        self._plan: dict[Tensor, int] = {}
        self._plan_faults: list[str] = []
        try:
            self._plan = arena_offsets(model) if self._operators else {}
        except ModelError as error:
            self._plan_faults.append(str(error))

    def image(self) -> Image:
        """The operands that only carry a stream and its memories leave the graph."""
        steps = {npu.operator: replace(npu.operator, inputs=npu.inputs) for npu in self._operators}
        carriers = {tensor for npu in self._operators for tensor in npu.operator.inputs[:4]}
        dedicated = caches(self.model)
        streams = {
            steps[npu.operator]: Stream(
                npu.payload.data or b"",
                npu.constants.data or b"",
                npu.scratch,
                npu.fast_scratch if npu.fast_scratch in dedicated else None,
            )
            for npu in self._operators
        }
        graphs = [
            _edited(graph, steps, [each for each in graph.tensors if each not in carriers])
            for graph in self.model.subgraphs
        ]
        outside = {npu.fast_scratch for npu in self._operators} - {npu.scratch for npu in self._operators}
        offsets = {
            each: at for each, at in self._plan.items() if each not in outside and not each.is_constant
        }
        return Image(Model(graphs), self, streams, offsets)

    @cached_property
    def flash_bytes(self) -> int:
        return sum(
            {id(each.data): len(each.data) for each in self.model.tensors() if each.data is not None}.values()
        )

    def runtime_bytes(self) -> int:
        return runtime_bytes(self.model)

    def remarks(self, saved: int) -> list[str]:
        if any(graph.name in (LOADER, KEEPER) for graph in self.model.subgraphs[1:]):
            return ["It counts on the firmware to leave its arena alone between inferences."]
        return []

    def kept_bytes(self) -> int:
        return kept_bytes(self.model)

    def faults(self) -> list[str]:
        start = _address(self._file)
        return self._plan_faults + [
            f"The ethos-u operator {number} has its {tensor.name!r} at a place in the file that is not "
            f"aligned to {ALIGNMENT} bytes."
            for number, npu in enumerate(self._operators)
            for tensor in (npu.payload, npu.constants)
            if tensor.data and (_address(tensor.data) - start) % ALIGNMENT
        ]

    def write(self, image: Image) -> bytes:
        return write_model(self._model_of(image))

    def write_keeping(self, image: Image, idle: Stream, loader: Stream | None) -> bytes:
        model = self._model_of(image)
        return write_model(with_keeper(with_loader(model, loader) if loader else model, idle))

    def _model_of(self, image: Image) -> Model:
        carriers: dict[Tensor, Tensor] = {}
        offsets = dict(image.offsets)
        for npu, stream in zip(self._operators, image.streams.values(), strict=True):
            carriers[npu.payload] = _filled(npu.payload, stream.driver_data)
            carriers[npu.constants] = _filled(npu.constants, stream.constants)
            carriers[npu.scratch] = stream.scratch
            if npu.fast_scratch is not npu.scratch:
                twin = replace(npu.fast_scratch, shape=stream.scratch.shape)
                offsets[carriers.setdefault(npu.fast_scratch, stream.cache or twin)] = 0

        def swapped(tensors: list[Tensor]) -> list[Tensor]:
            return [carriers.get(tensor, tensor) for tensor in tensors]

        steps = {
            npu.operator: replace(npu.operator, inputs=swapped(npu.operator.inputs))
            for npu in self._operators
        }
        graphs = [_edited(graph, steps, swapped(graph.tensors)) for graph in self.model.subgraphs]
        model = replace(self.model, subgraphs=graphs, metadata=dict(self.model.metadata))
        set_arena_offsets(model, offsets)
        return model


def _edited(graph: Subgraph, steps: dict[Operator, Operator], tensors: list[Tensor]) -> Subgraph:
    return replace(graph, operators=[steps.get(each, each) for each in graph.operators], tensors=tensors)


def _filled(tensor: Tensor, data: bytes | memoryview) -> Tensor:
    return replace(tensor, data=data, shape=(len(data),)) if data or tensor.data is not None else tensor


def _address(data: bytes | memoryview) -> int:
    return int(np.frombuffer(data, np.uint8).ctypes.data)
