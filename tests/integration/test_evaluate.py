"""farm run and farm eval."""

import numpy as np
import pytest

from examples.builder import ModelBuilder
from farm import Farm
from farm.spec.errors import ModelError, UsageError
from farm.spec.request import Model
from tests.support.cluster import farm_cli, farm_json
from tests.support.stateful_models import accumulators
from tests.support.sweeps import write_manifest
from workers.pipeline.execute.reference import run_model
from workers.pipeline.formats.tflite.read import read_model

U55 = "ethos-u55-128"
SHAPE, CLASSES = (32, 32, 8), 5


def classifier(seed=0, floats=False):
    net = ModelBuilder(seed)
    x = net.quantize(net.float_input((1, *SHAPE))) if floats else net.input((1, *SHAPE))
    y = net.fully_connected(net.conv(x, 4, stride=2), CLASSES)
    y.quantization = net.fit(np.array([-4.0, 4.0]))
    return net.build(net.dequantize(y) if floats else y)


def samples(count):
    return np.random.default_rng(0).integers(-128, 128, (count, *SHAPE)).astype(np.int8)


def source_outputs(model, stack):
    return np.concatenate([each[0] for each in run_model(model, [[sample[None]] for sample in stack])])


def dequantised(values, tensor):
    return (values.astype(np.float32) - tensor.quantization.zero_point) * tensor.quantization.scale


@pytest.fixture
def local():
    with Farm(concurrency=1) as farm:
        yield farm


@pytest.fixture
def file(local, tmp_path):
    return local.build(Model("net", classifier()), U55, output=tmp_path / "net_vela.tflite")[0].path


def test_a_score_over_several_chunks_is_that_of_the_outputs_and_is_stored(farm, tmp_path):
    [built] = farm.build(Model("net", classifier()), U55)
    x = samples(600)  # 5 pieces, in 2 chunks
    expected = source_outputs(classifier(), x)
    labels = expected.argmax(axis=1)
    labels[:150] = (labels[:150] + 1) % CLASSES
    np.savez_compressed(tmp_path / "d.npz", x=x, y=labels)
    [outputs] = farm.simulate(built.artifact, tmp_path / "d.npz")
    errors = np.abs(outputs.astype(int) - expected)
    assert errors.max() <= 1
    assert np.array_equal(farm.simulate(built.artifact, x[-1])[0], outputs[-1:])

    score = farm.evaluate(built.artifact, tmp_path / "d.npz")
    assert (score.samples, score.source_accuracy) == (600, 0.75)
    assert score.accuracy == np.mean(outputs.argmax(axis=1) == labels)
    assert score.agreement == np.mean(outputs.argmax(axis=1) == expected.argmax(axis=1))
    [error] = score.outputs
    assert error.mean == pytest.approx(errors.mean() * error.step, rel=1e-4)
    assert [job.kind for job in farm.jobs(farm.batches(1)[0].batch)].count("eval-chunk") == 2
    assert farm.sql("SELECT artifact, accuracy FROM v_scores").rows == [(built.artifact, score.accuracy)]
    assert farm.show(built.artifact).entry.accuracy == score.accuracy


def test_data_is_taken_as_people_save_it(local, file, tmp_path):
    x = samples(6)
    labels = np.array([0, 1, 2, 3, 4, 4])
    real = dequantised(x, read_model(classifier()).main.inputs[0])
    expected = local.evaluate(file, x, labels=labels)
    np.savez(tmp_path / "a.npz", real.astype(">f8")[:, None], np.eye(CLASSES)[labels])
    np.savez(
        tmp_path / "b.NPZ.npz", images=np.asfortranarray(x), truth=labels[:, None] * 1.0, names=["a"] * 6
    )
    np.savez(tmp_path / "c.npz", x_train=x[:2], y_train=labels[:2], x_test=x.reshape(6, -1), y_test=labels)
    for name in ("a.npz", "b.NPZ.npz", "c.npz"):
        score = local.evaluate(file, tmp_path / name)
        assert (score.samples, score.accuracy, score.outputs) == (6, expected.accuracy, expected.outputs)
    assert local.evaluate(file, x[0], labels=np.array(2)).samples == 1
    assert "clipped" in local.evaluate(file, real * 255).notes[0]


def test_bad_data_is_refused_with_its_cause(local, file, tmp_path):
    x = samples(4)
    np.save(tmp_path / "cut.npy", x)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-1])
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    for data, labels, cause in [
        (tmp_path / "absent.npz", None, "Cannot read"),
        (tmp_path / "cut.npy", None, "not a whole"),
        (tmp_path / "pickled.npy", None, "no array of numbers"),
        (x.transpose(0, 3, 1, 2), None, "but the model takes"),
        (x.astype(np.uint8) // 2, None, "is uint8"),
        (x * np.nan, None, "do not fit"),
        (x, np.arange(3), "neither an index nor"),
        (x, np.arange(4) + 2, "classes are 0 to 4"),
        (x, np.ones((4, CLASSES)), "exactly one class"),
    ]:
        with pytest.raises(UsageError, match=cause):
            local.evaluate(file, data, labels=labels)


def test_a_metric_takes_any_labels_and_an_int_io_build_stands_beside_its_float_source(local):
    [built] = local.build(Model("net", classifier(floats=True)), U55, int_io=True)
    x = np.random.default_rng(0).uniform(-1, 1, (5, *SHAPE)).astype(np.float32)
    boxes = np.arange(10.0).reshape(5, 2)
    score = local.evaluate(built.artifact, x, labels=boxes, metric=lambda out, y: np.sum(out[0][:, :2] * y))
    [outputs] = local.simulate(built.artifact, x, real=True)
    assert score.metric == pytest.approx(np.sum(outputs[:, :2] * boxes))
    assert score.source_metric == pytest.approx(
        np.sum(source_outputs(classifier(floats=True), x)[:, :2] * boxes)
    )
    assert score.accuracy is None


def test_state_starts_anew_for_each_sample_unless_it_is_kept(local):
    [built] = local.build(Model("sums", accumulators()), U55)
    x = np.full((2, 4, 4, 8), 30, np.int8)
    [fresh], [kept] = (local.simulate(built.artifact, x, keep_state=each) for each in (False, True))
    assert np.array_equal(fresh[0], fresh[1])
    assert np.array_equal(kept[0], fresh[0])
    assert not np.array_equal(kept[1], fresh[1])


def test_an_operator_with_no_kernel_gives_no_made_up_outputs(local):
    net = ModelBuilder()
    x = net.conv(net.input((1, 4, 4, 4)), 4)
    model = net.model(net.moved("CUSTOM", [x], net.real[x]))
    model.main.operators[-1].custom_code = "Mine"
    [built] = local.build(Model("custom", net.build(*model.main.outputs)), U55)
    with pytest.raises(ModelError, match=r"no reference kernel for CUSTOM\(Mine\)"):
        local.simulate(built.artifact, np.zeros((4, 4, 4)))


def test_the_commands_write_outputs_and_print_a_score(local, file, tmp_path):
    np.save(tmp_path / "x.npy", x := samples(3))
    np.save(tmp_path / "y.npy", source_outputs(classifier(), x).argmax(axis=1))
    farm_cli("run", file, "--input", tmp_path / "x.npy", "-o", tmp_path / "out.npz")
    assert np.array_equal(np.load(tmp_path / "out.npz")["output_0"], local.simulate(file, x)[0])
    scoring = "eval", file, "--data", tmp_path / "x.npy", "--labels", tmp_path / "y.npy"
    assert "The source model's: 100.00% (3)" in farm_cli(*scoring).stdout
    elsewhere = farm_json(*scoring, "--db", tmp_path / "other.db")
    assert (elsewhere["source_accuracy"], elsewhere["accuracy"]) == (None, 1)


@pytest.mark.parametrize("mode", ["build", "tune"])
def test_a_fall_on_a_manifests_data_set_is_a_regression(local, tmp_path, mode):
    x = samples(20)
    np.savez(tmp_path / "d.npz", x=x, labels=source_outputs(classifier(), x).argmax(axis=1))

    def sweep(seed, *lines):
        return local.sweep(
            write_manifest(tmp_path, {"m": classifier(seed)}, *lines, targets=[U55], mode=mode)
        )

    [first] = sweep(0, 'data = "d.npz"')
    assert first.source_accuracy == 1
    local.baseline(output=tmp_path / "baseline.json")
    [second] = sweep(1, 'data = "d.npz"')
    for comparison in (
        local.diff(threshold=50),
        local.diff(against=tmp_path / "baseline.json", threshold=50),
    ):
        [change] = comparison.regressions
        [fall] = (each for each in change.deltas if each.significant)
        assert (fall.metric, fall.old, fall.new) == ("accuracy", first.accuracy, second.accuracy)
    assert not local.diff("nightly", "nightly~1", threshold=50).regressions

    np.savez(tmp_path / "d.npz", x=x[:5], labels=np.zeros(5, int))
    sweep(0, 'data = "d.npz"')
    assert "different data sets" in local.diff().changes[0].note
    assert local.diff(against=tmp_path / "baseline.json").regressions
