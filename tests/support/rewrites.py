"""Random small models around one operator, and the check that a build of one is exact."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from examples.builder import ModelBuilder
from farm.spec.options import BuildOptions
from farm.targets import builtin_target
from workers.pipeline.build import build
from workers.pipeline.execute.reference import run_model
from workers.pipeline.execute.samples import TensorSpec, seeded_samples
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.graph.model import Quantization
from workers.pipeline.legalize.exactness import simulate

U55 = "ethos-u55-128"
FAMILIES = (U55, "ethos-u65-256", "ethos-u85-256")


class Sketch(ModelBuilder):
    """A builder that draws its type, shapes and quantisation from its seed."""

    def __init__(self, seed, dtypes=("int8", "uint8", "int16")):
        super().__init__(seed, dtypes[seed // len(FAMILIES) % len(dtypes)])
        self.target = FAMILIES[seed % len(FAMILIES)]

    def number(self, low, high):
        return int(self.random.integers(low, high, endpoint=True))

    def choice(self, *options):
        return options[self.number(0, len(options) - 1)]

    def shape(self, rank):
        return tuple(self.number(2, 6) for _ in range(rank))

    def image(self):
        return (1, self.number(2, 9), self.number(2, 9), self.number(2, 20))

    def quantization(self):
        lowest = int(np.iinfo(self.dtype).min)
        zero_point = 0 if self.dtype == "int16" else self.number(lowest, lowest + 255)
        scale = self.random.uniform(1, 8) / (32768 if self.dtype == "int16" else 128)
        return Quantization((float(np.float32(scale)),), (zero_point,))

    def source(self, shape):
        return self.input(shape, self.quantization())

    def gather(self, x, indices, axis):
        real = np.take(self.real[x], indices, axis)
        return self.moved("GATHER", [x, self.parameter(indices)], real, schema.GatherOptionsT(axis))

    def island(self, x, *kinds):
        x = self.dequantize(x)
        for kind in kinds:
            x = self.unary(kind, x)
        return self.quantize(x)

    def blank(self, kind, inputs, shape, options=None):
        """An operator that only moves data, when nothing after it needs real values."""
        return self.moved(kind, inputs, np.zeros(shape), options)


def built(model, target=U55, **options):
    return build(model, builtin_target(target), BuildOptions(**options))


def rules_used(result):
    return {placement.rule for placement in result.facts.placements} - {None}


def interface(file):
    model = read_model(file)
    edges = [(t.name, t.dtype, t.shape, t.quantization) for t in model.main.inputs + model.main.outputs]
    named = [(s.key, {name: t.name for name, t in (s.inputs | s.outputs).items()}) for s in model.signatures]
    return edges, named


def assert_matches_reference(model, result, tolerance=0):
    samples = seeded_samples([*map(TensorSpec.of, read_model(model).main.inputs)], seed=77)
    for actual, expected in zip(simulate(result.artifact, samples), run_model(model, samples), strict=True):
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=tolerance)


def assert_exact_on_npu(model, target=U55, tolerance=0):
    result = built(model, target)
    assert [(each.operator, each.reason) for each in result.facts.placements if each.where == "cpu"] == []
    assert not rules_used(result) or interface(result.artifact) == interface(model)
    assert_matches_reference(model, result, tolerance)
    return result
