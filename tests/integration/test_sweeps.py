import csv
import io
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from xml.etree import ElementTree

import pytest
from sqlalchemy import update

from examples.models import segmenter
from farm import Farm
from farm.scheduler.nightly import fire_schedules
from farm.spec.errors import UsageError
from farm.store.schedules import now
from farm.store.tables import schedules
from tests.support.cluster import Cluster, farm_cli, farm_json
from tests.support.services import wait_until
from tests.support.sweeps import small_model, write_manifest

NIGHTLY = 'schedule = "0 2 * * *"'


@pytest.fixture(autouse=True)
def in_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def runs(farm):
    return farm.sql("SELECT run, results, ok, failed FROM v_runs ORDER BY run_id").rows


def miss_turns(farm):
    with farm.store.write() as db:
        db.execute(update(schedules).values(next_at=datetime(2020, 1, 1, 2)))


def test_only_what_changed_is_built_again_and_diff_names_it(db_url, monkeypatch, tmp_path):
    monkeypatch.setenv("FARM_DB", db_url)
    models = {name: small_model(seed) for seed, name in enumerate(("steady", "slower", "broken"))}
    manifest = write_manifest(tmp_path, models)
    assert [result["status"] for result in farm_json("sweep", manifest)] == ["ok"] * 6
    assert "6 added" in farm_cli("diff").stdout

    write_manifest(tmp_path, {"slower": small_model(1, kernel=5), "broken": models["broken"][:500]})
    second = farm_json("sweep", manifest, exit_code=1)
    assert {(result["model"], result["status"], result["cached"]) for result in second} == {
        ("steady", "ok", True),
        ("slower", "ok", False),
        ("broken", "failed", False),
    }

    diff = farm_json("diff", "--junit", "diff.xml", "--markdown", "diff.md", exit_code=1)
    assert (diff["regressions"], diff["unchanged"]) == (4, 2)
    assert [(change["model"], change["causes"]) for change in diff["changes"]] == [
        *[("broken", ["model"])] * 2,
        *[("slower", ["model"])] * 2,
    ]
    slower = diff["changes"][-1]
    assert (slower["layers"][0]["metric"], slower["layers"][0]["index"]) == ("cycles", 1)
    assert ElementTree.parse("diff.xml").getroot()[0].get("failures") == "4"
    for text in (farm_cli("diff", exit_code=1).stdout, (tmp_path / "diff.md").read_text()):
        assert "ok -> failed" in text
        assert "#1 CONV_2D" in text
        assert "steady" not in text
    rows = list(csv.DictReader(io.StringIO(farm_cli("diff", "--csv", exit_code=1).stdout)))
    assert int(rows[-1]["new_cycles"]) == slower["new"]["cycles"] > slower["old"]["cycles"]

    ids = [slower[side]["artifact"][:8] for side in ("old", "new")]
    assert farm_json("diff", *ids, exit_code=1)["changes"][0]["layers"] == slower["layers"]
    farm_cli("diff", *ids, "--threshold", "1000%")
    assert farm_json("diff", "nightly", "nightly~1")["changes"][0]["verdict"] == "improved"
    assert "Did you mean 'nightly'" in farm_cli("diff", "nihgtly", exit_code=2).stderr
    assert "two runs, or two artifacts" in farm_cli("diff", "nightly", ids[0], exit_code=2).stderr


def test_a_changed_configuration_file_is_the_targets_doing(tmp_path):
    custom = '[custom_targets.mine]\naccelerator = "ethos-u55-64"\nconfig = "my.ini"\n'
    sections = 'system_config = "Target"\nmemory_mode = "Target"'
    manifest = write_manifest(tmp_path, {"net": small_model()}, custom + sections, targets=["mine"])
    for scale in (0.5, 0.01):
        (tmp_path / "my.ini").write_text(
            "[System_Config.Target]\ncore_clock=1e8\naxi0_port=Sram\naxi1_port=OffChipFlash\n"
            f"OffChipFlash_clock_scale={scale}\n"
            "[Memory_Mode.Target]\nconst_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0"
        )
        farm_cli("sweep", manifest)
    assert "net on mine: regressed (target changed)" in farm_cli("diff", exit_code=1).stdout


def test_a_sweep_says_what_is_slow_and_what_is_on_the_cpu(tmp_path):
    manifest = write_manifest(tmp_path, {"net": small_model(), "segmenter": segmenter()})
    lines = [" ".join(line.split()) for line in farm_cli("sweep", manifest).stdout.splitlines()]
    assert any(line.startswith("net #1 CONV_2D") and line.endswith("all 2") for line in lines)
    assert "On the CPU in segmenter, on all 2: RESIZE_BILINEAR" in lines


def test_an_unfinished_run_is_not_judged(tmp_path):
    farm_cli("sweep", write_manifest(tmp_path, {"net": small_model()}), "--detach")
    assert "farm wait 1" in farm_cli("diff", exit_code=2).stderr


def test_a_resumed_sweep_is_compared_with_the_run_before_and_not_with_itself(farm, tmp_path):
    farm.sweep(write_manifest(tmp_path, {"net": small_model()}))
    manifest = write_manifest(tmp_path, {"net": small_model(kernel=5)})
    farm.sweep(manifest, detach=True)  # as Ctrl-C leaves it
    farm.sweep(manifest)
    assert len(farm.diff().regressions) == 2
    farm.sweep(manifest)
    assert (len(runs(farm)), farm.diff().changes) == (3, ())


def test_a_retry_updates_its_run_and_leaves_it_in_its_place(farm, tmp_path):
    [kept, _] = farm.sweep(write_manifest(tmp_path, {"net": small_model()}))
    manifest = write_manifest(tmp_path, {"more": small_model(1)})
    cancelled = farm.sweep(manifest, detach=True)[0].batch
    farm.cancel(cancelled)
    farm.sweep(manifest, detach=True)
    assert len(farm.diff(str(kept.batch), str(cancelled)).changes) == 2
    results = farm.retry(cancelled)
    assert {(result.batch, result.status) for result in results} == {(cancelled, "ok")}
    assert runs(farm) == [("nightly", 2, 2, 0), ("nightly", 4, 4, 0), ("nightly", 4, 4, 0)]
    assert (farm.diff().old, farm.diff().changes) == (f"nightly@{cancelled}", ())


def test_a_retry_mends_a_run_in_which_jobs_timed_out(tmp_path):
    manifest = write_manifest(tmp_path, {"net": small_model()}, targets=["himax-we2"])
    farm_cli("sweep", manifest)
    write_manifest(tmp_path, {"net": small_model(1)}, targets=["himax-we2"])
    [lost] = farm_json("sweep", manifest, "--job-timeout", "0.001", exit_code=1)
    assert "ok -> failed" in farm_cli("diff", exit_code=1).stdout
    farm_cli("retry", lost["batch"])
    assert farm_json("diff", "--threshold", 50)["new"] == f"nightly@{lost['batch']}"


def test_a_turn_fires_once_among_many_schedulers_and_after_downtime(farm, tmp_path):
    farm.schedule_add(write_manifest(tmp_path, {"net": small_model()}, NIGHTLY))
    miss_turns(farm)
    write_manifest(tmp_path, {"added_since": small_model(1)}, 'schedule = "0 0 1 1 *"')

    def scheduler(_):
        with Farm(farm.settings.db) as own:
            fire_schedules(own.store, own.toolchain)
            fire_schedules(own.store, own.toolchain)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(scheduler, range(4)))
    assert runs(farm) == [("nightly", 4, 0, 0)]
    [schedule] = farm.schedule_list()
    with farm.store.read() as db:
        assert schedule.next_at == datetime(now(db).year + 1, 1, 1)


def test_a_broken_manifest_costs_one_turn_and_says_why(tmp_path):
    manifest = write_manifest(tmp_path, {"net": small_model()}, NIGHTLY)
    farm_cli("schedule", "add", manifest)
    with Farm() as farm:
        write_manifest(tmp_path, {}, NIGHTLY, "srams = 1")
        miss_turns(farm)
        fire_schedules(farm.store, farm.toolchain)
        assert "Did you mean 'sram'" in farm_cli("schedule", "list").stdout
        write_manifest(tmp_path, {}, NIGHTLY)
        miss_turns(farm)
        fire_schedules(farm.store, farm.toolchain)
        assert "Run nightly@1 cannot go on. No worker" in farm.schedule_list()[0].last_error
        farm.wait(1)
        assert [(each.last_run, each.last_error) for each in farm.schedule_list()] == [(1, None)]
        farm_cli("schedule", "remove", "nightly")
        assert farm.schedule_list() == []
        with pytest.raises(UsageError, match="has no schedule"):
            farm.schedule_add(write_manifest(tmp_path, {}))


def test_a_scheduled_tune_runs_to_its_end_through_celery_with_no_client(postgres, redis_server, tmp_path):
    manifest = write_manifest(
        tmp_path, {"net": small_model()}, NIGHTLY, targets=["ethos-u55-128"], mode="tune"
    )
    with Farm(postgres.new_database(), redis_server.url) as farm, Cluster(farm, tmp_path) as cluster:
        farm.schedule_add(manifest)
        miss_turns(farm)
        schedulers = [cluster.start("scheduler") for _ in range(2)]
        wait_until(lambda: "cannot go on. No worker" in schedulers[0].log.read_text(), 120, "a warning")
        cluster.workers(1)
        wait_until(lambda: any(ok + failed for _, _, ok, failed in runs(farm)), 180, "the scheduled run")
        assert runs(farm) == [("nightly", 1, 1, 0)]
        assert schedulers[0].log.read_text().count("cannot go on") == 1
