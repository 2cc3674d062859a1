"""farm tune as a user runs it, alone and across workers."""

from pathlib import Path

import pytest

from examples.models import keyword_spotter, resnet
from farm import Farm
from tests.support.cluster import Cluster, farm_cli, farm_json
from tests.support.zoo import ZOO, needs_zoo

U55 = ("-t", "ethos-u55-128")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kinds_run_by(batch):
    """The kinds of the jobs that a batch did not find finished."""
    with Farm() as farm:
        earlier = {job.job for old in range(1, batch) for job in farm.jobs(old)}
        return {job.kind for job in farm.jobs(batch) if job.job not in earlier}


def test_work_is_reused_by_request_by_budget_and_by_layer():
    Path("kws.tflite").write_bytes(keyword_spotter())
    text = farm_cli("tune", "kws.tflite", *U55, "--sram", "16KiB").stdout
    assert max(map(len, text.splitlines())) <= 80
    assert all(words in text for words in ("\n*  ", "vela --optimise Size", "0 reused", "estimates"))

    [renamed] = farm_json("tune", Path("kws.tflite").rename("renamed.tflite"), *U55, "--sram", "16KiB")
    assert renamed["cached"]
    assert not kinds_run_by(renamed["batch"])

    [smallest] = farm_json("tune", "renamed.tflite", *U55, "--goal", "sram")
    assert not smallest["cached"]
    assert not kinds_run_by(smallest["batch"]) & {"lower", "block-configs", "cascade"}

    Path("retrained.tflite").write_bytes(keyword_spotter(seed=1))
    [retrained] = farm_json("tune", "retrained.tflite", *U55)
    assert retrained["block_configs_reused"] == renamed["block_configs_computed"] > 0
    assert "block-configs" not in kinds_run_by(retrained["batch"])


@needs_zoo
def test_a_model_reuses_the_block_configs_of_a_related_one():
    [first] = farm_json("tune", ZOO / "mlperf_vww_96.tflite", *U55)
    [second] = farm_json("tune", ZOO / "tflm_person_detect.tflite", *U55)
    assert first["block_configs_reused"] == 0
    assert second["block_configs_reused"] > second["block_configs_computed"]


@pytest.mark.parametrize("source", ["examples", pytest.param("zoo", marks=needs_zoo)])
def test_two_workers_give_the_bytes_of_a_local_run(source, postgres, redis_server, tmp_path):
    if source == "zoo":
        sizes = {"mlperf_resnet8": "24KiB", "mlperf_vww_96": "36KiB", "mlperf_kws_ds_cnn": "12KiB"}
        budgets = {ZOO / f"{name}.tflite": size for name, size in sizes.items()}
    else:
        Path("resnet.tflite").write_bytes(resnet())
        budgets = {Path("resnet.tflite"): "28KiB"}
    with Farm(postgres.new_database(), redis_server.url) as farm, Cluster(farm, tmp_path) as cluster:
        cluster.workers(2)
        busy = set()
        for model, sram in budgets.items():
            [here] = farm_json("tune", model, *U55, "--sram", sram)
            [there] = farm.tune(model, "ethos-u55-128", sram=sram, output="remote")
            assert Path(there.path).read_bytes() == Path(here["path"]).read_bytes()
            assert there.scheduled_by == "farm"
            assert there.checks.hazards.result == there.checks.schedule.result == "pass"
            busy |= {job.worker for job in farm.jobs(there.batch)}
        assert busy == {worker.name for worker in farm.workers()}
        assert len(busy) == 2
