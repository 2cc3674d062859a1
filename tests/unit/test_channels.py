"""Removing the channels that are constant or unread changes no value, and the checks stay as sharp."""

from dataclasses import replace

import numpy as np
import pytest

from examples import models
from examples.builder import ModelBuilder
from farm.spec.options import TuneOptions, VelaOptions
from farm.targets import builtin_target
from tests.support.checks import quick_verify, verify
from workers.pipeline.channels.kept import Channels, kept_values
from workers.pipeline.channels.narrow import narrowed
from workers.pipeline.execute.device import SourceDevice
from workers.pipeline.execute.samples import TensorSpec, extreme_samples, random_sample
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.graph.model import Quantization
from workers.pipeline.tune.in_process import InProcess, tune_in_process
from workers.pipeline.vela.regor import run_regor

TARGET = builtin_target("ethos-u55-128")


class Withered(ModelBuilder):
    """Layers as weight decay leaves them: some channels never fire, some are constant, some are ignored."""

    def _weights(self, x, shape, axis):
        real, (_, weights, bias) = super()._weights(x, shape, axis)
        stored, biases, zero = weights.values.copy(), bias.values.copy(), weights.quantization.zero_point
        by_channel, real_by_channel = (np.moveaxis(each, axis or 0, 0) for each in (stored, real))
        fates = self.random.choice(["lives", "is constant", "is clamped"], len(biases), p=[0.5, 0.3, 0.2])
        by_channel[fates == "is constant"], real_by_channel[fates == "is constant"] = zero, 0
        biases[fates == "is constant"] *= 20
        biases[fates == "is clamped"] = -(1 << self.random.integers(15, 25))
        if axis != 3:
            is_ignored = self.random.random(shape[-1]) < 0.2
            stored[..., is_ignored], real[..., is_ignored] = zero, 0
        weights.data, bias.data = stored.tobytes(), biases.tobytes()
        return real, [x, weights, bias]

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def layer(self, x, depth=None):
        activation = self.pick("NONE", "RELU", "RELU6")
        return self.conv(x, depth or self.pick(12, 24, 32), self.pick(1, 1, 3), activation=activation)

    def block(self, x):
        depth, padding = x.shape[3], self.pick("SAME", "VALID") if x.shape[1] > 4 else "SAME"
        return self.pick(
            lambda: self.layer(x),
            lambda: self.depthwise(x, padding=padding, activation=self.pick("NONE", "RELU")),
            lambda: self.pick(self.max_pool, self.average_pool)(x, 3, 1, padding=padding),
            lambda: self.conv(self.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), 24, padding="VALID"),
            lambda: self.pad(x, [(0, 0), (0, 0), (0, 0), (3, 2)]),
            lambda: self.pick(self.add, self.sub, self.mul)(x, self.layer(x, depth), activation="RELU"),
            lambda: self.pick(self.add, self.mul)(x, self.constant(self.pick((depth,), (1,)))),
            lambda: self.mul(x, self.unary("LOGISTIC", self.layer(self.mean(x), depth))),
            lambda: self.concat([x, self.layer(x)]),
            lambda: self.concat([x, self.layer(x, depth)], axis=2),
            lambda: self.leaky_relu(x),
            lambda: self.resize(x, (x.shape[1] + 1, x.shape[2]), bilinear=self.pick(True, False)),
        )()


def withered_model(seed):
    net = Withered(seed, "uint8" if seed % 4 == 3 else "int8")
    x = net.layer(net.input((1, 6, 6, 4)))
    for _ in range(4):
        x = net.block(x)
    return net.build(net.fully_connected(net.pick(x, net.mean(x)), 10))


def withered_mobilenet():
    net = Withered(1)
    x = net.conv(net.input((1, 24, 24, 3)), 32, activation="RELU")
    for _ in range(2):
        x = net.conv(net.depthwise(x, activation="RELU"), 48, 1, activation="RELU")
    return net.build(net.fully_connected(net.mean(x), 10))


@pytest.mark.parametrize("seed", range(60))
def test_values_stay_in_their_ranges_and_kept_channels_keep_theirs(seed):
    source = withered_model(seed)
    whole, narrow = read_model(source), read_model((narrowed(source) or [source])[0])
    channels, specs = Channels(whole.main), [TensorSpec.of(whole.main.inputs[0])]
    kept = channels.kept if narrowed(source) else {}
    devices = [SourceDevice(model, False) for model in (whole, narrow)]
    for sample in (*extreme_samples(specs), random_sample(specs, 0), random_sample(specs, 1)):
        before, after = (device.values(sample) for device in devices)
        expected = kept_values(before, kept)
        for old, new in zip(whole.main.operators, narrow.main.operators, strict=True):
            [y] = old.outputs
            assert np.array_equal(expected[y], after[new.outputs[0]]), y.name
            low, high = channels.ranges.centred(y) + y.quantization.zero_point
            assert ((low <= before[y]) & (before[y] <= high)).all(), y.name


def test_most_withered_models_lose_channels():
    assert sum(narrowed(withered_model(seed)) is not None for seed in range(20)) >= 15


def test_a_healthy_model_is_left_alone():
    assert narrowed(models.resnet()) is None


@pytest.mark.parametrize(("padding", "kept"), [("VALID", 8), ("SAME", 12)])
def test_a_constant_stays_where_a_border_shows_it_unless_it_is_zero(padding, kept):
    net = ModelBuilder()
    x = net.conv(net.input((1, 6, 6, 4)), 16, 1)
    x.quantization = Quantization(x.quantization.scales, (-7,))
    model = net.model(net.conv(x, 8, padding=padding))
    _, weights, bias = model.main.operators[0].inputs
    weights.data = (weights.values * (np.arange(16) < 8).reshape(-1, 1, 1, 1)).tobytes()
    bias.data = np.repeat(np.int32([0, 0, 1 << 24, 0]), 4).tobytes()
    assert Channels(model.main).kept[x].sum() == kept


def test_a_tune_removes_channels_and_every_layer_is_still_compared():
    source = withered_mobilenet()
    build = tune_in_process(source, TARGET, TuneOptions())
    assert any(note.startswith("Removed") for note in build.facts.notes)
    assert "7 of 7 layers" in build.facts.checks.reference.reason
    for verdict in (verify(build.artifact, source), quick_verify(build.artifact, source, TARGET.accelerator)):
        assert (verdict.reference.result, verdict.layers_compared) == ("pass", 7)


def test_velas_candidates_are_of_the_whole_model():
    source = withered_mobilenet()
    candidate = InProcess(source, TARGET, TuneOptions()).candidate(VelaOptions())
    assert candidate.file == run_regor(source, TARGET, VelaOptions()).file


@pytest.mark.parametrize("index", range(5))
def test_a_wrong_bias_in_a_narrowed_layer_is_named(index):
    source = withered_mobilenet()
    model = read_model(narrowed(source).model)
    inputs = model.main.operators[index].inputs
    inputs[2] = replace(
        inputs[2],
        data=(inputs[2].values + 600 * (np.arange(inputs[2].size) % 3 == 0)).astype("int32").tobytes(),
    )
    file = run_regor(write_model(model), TARGET, VelaOptions()).file
    for is_narrowed in (False, True):
        verdict = quick_verify(file, source, TARGET.accelerator, is_narrowed)
        assert (verdict.reference.result, verdict.first_difference.index) == ("fail", index)
