"""farm build, check and verify, and the commands that follow their work, as a user runs them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import update

from examples.models import autoencoder, keyword_spotter, segmenter
from farm import Farm
from farm.cli.group import COMMANDS
from farm.spec.jobs import sha256
from farm.store.tables import blobs
from tests.support.cluster import COMMAND, ROOT, Cluster, farm_cli, farm_json, is_gone
from tests.support.services import wait_until
from tests.support.toy_jobs import toy

U55 = ("-t", "ethos-u55-128")
OUTPUT = Path("output/ethos-u55-128/kws_vela.tflite")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kws.tflite").write_bytes(keyword_spotter())


def save(path, data):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("accelerator", "system", "mode", "flags"),
    [
        ("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram", []),
        ("ethos-u65-256", "Ethos_U65_High_End", "Dedicated_Sram_384KB", ["--arena-cache-size", "20000"]),
        ("ethos-u85-256", "Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB", ["--optimise", "Size"]),
    ],
)
def test_velas_flags_give_velas_bytes(accelerator, system, mode, flags):
    target = ["--accelerator-config", accelerator, "--system-config", system, "--memory-mode", mode]
    arguments = ["kws.tflite", "--config", "Arm/vela.ini", *target, *flags, "--output-dir", "out"]
    subprocess.run([sys.executable, "-m", "ethosu.vela", *arguments], check=True, capture_output=True)
    [result] = farm_json("build", *arguments)
    assert Path(result["path"]).read_bytes() == Path("out/kws_vela.tflite").read_bytes()
    assert farm_json("build", "kws.tflite", "-t", accelerator, *flags)[0]["cached"]


def test_only_the_bytes_numbers_and_options_decide_a_hit():
    [first] = farm_json("build", "kws.tflite", *U55)
    assert (first["status"], first["cached"], first["path"]) == ("ok", False, str(OUTPUT))
    assert first["artifact"] == sha256(OUTPUT.read_bytes())
    [renamed] = farm_json("build", save("renamed.tflite", keyword_spotter()), *U55)
    assert (renamed["model"], renamed["cached"], renamed["artifact"]) == ("renamed", True, first["artifact"])
    for change in (
        [save("longer.tflite", keyword_spotter() + b"\0"), *U55],
        ["kws.tflite", "-t", "ethos-u55-256"],
        ["kws.tflite", *U55, "--sram", "1MiB"],
    ):
        assert farm_json("build", *change, "--detach")[0]["status"] == "queued"


def test_an_output_that_names_a_file_is_that_file():
    for _ in range(2):
        [result] = farm_json("build", "kws.tflite", *U55, "-o", "x.tflite")
        assert (result["path"], result["artifact"]) == ("x.tflite", sha256(Path("x.tflite").read_bytes()))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize("arguments", [["targets"], ["targets", "--json"], ["--help"]], ids=" ".join)
def test_a_full_standard_output_is_one_line_of_error(arguments):
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run(
            [*COMMAND, *arguments], cwd=ROOT, stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (2, "Error: Cannot write the output: No space left on device.\n")


def test_bad_models_fail_alone_and_leave_no_file_looking_current():
    table = farm_cli("build", "kws.tflite", *U55).stdout
    assert "estimates" in table
    assert max(map(len, table.splitlines())) <= 80
    earlier = OUTPUT.read_bytes()
    save("models/cut.tflite", keyword_spotter()[:999])
    save("models/._cut.tflite", b"")
    save("models/SMALL.TFLITE", autoencoder())
    results = farm_json("build", "kws.tflite", "absent.tflite", "models", *U55, "--sram", "8KiB", exit_code=1)
    statuses = {"kws": "no_fit", "absent": "failed", "SMALL": "ok", "cut": "failed"}
    assert {result["model"]: result["status"] for result in results} == statuses
    assert all(bool(result["error"]) != bool(result["path"]) for result in results)
    assert not OUTPUT.exists()
    assert OUTPUT.with_suffix(".tflite.stale").read_bytes() == earlier


def test_awkward_names_and_a_huge_file_get_results(db_url):
    odd = os.fsdecode(b"caf\xe9 '%s\".tflite")
    with Path("huge.tflite").open("wb") as huge:
        huge.truncate(2**32)
    models = [save(odd, autoencoder()), "huge.tflite", os.urandom(2500).hex()]
    built, too_large, too_long = farm_json("build", *models, *U55, "--db", db_url, exit_code=1)
    assert Path(built["path"]).is_file()
    assert "over the limit" in too_large["error"]
    assert "too long" in too_long["error"]


def test_two_models_with_one_name_both_get_a_file():
    paths = [
        save(f"{folder}/{name}.tflite", autoencoder(len(folder)))
        for folder, name in [("a", "m"), ("bb", "M")]
    ]
    results = farm_json("build", *paths, *U55)
    assert len({result["path"].lower() for result in results}) == 2
    assert all(sha256(Path(result["path"]).read_bytes()) == result["artifact"] for result in results)


@pytest.mark.parametrize("damaged", ["artifact", "model"])
def test_a_damaged_blob_is_reported_and_rebuilt(damaged, caplog):
    [first] = farm_json("build", "kws.tflite", *U55)
    blob = first["artifact"] if damaged == "artifact" else sha256(keyword_spotter())
    with Farm() as farm, farm.store.write() as db:
        db.execute(update(blobs).where(blobs.c.sha256 == blob).values(data=b"rot"))
    [again] = farm_json("build", "kws.tflite", *U55, *(["--flash", "9MiB"] if damaged == "model" else []))
    assert (again["status"], again["cached"]) == ("ok", False)
    assert sha256(OUTPUT.read_bytes()) == first["artifact"]
    assert "damaged" in caplog.text


def test_detached_work_can_be_listed_cancelled_retried_and_collected():
    [queued] = farm_json("build", "kws.tflite", *U55, "--detach")
    batch = queued["batch"]
    assert "queued" in farm_cli("jobs").stdout
    assert farm_json("cancel", batch) == [{"batch": batch, "jobs_stopped": 1}]
    assert farm_json("wait", batch, exit_code=1)[0]["status"] == "cancelled"
    farm_cli("retry", batch, "--detach")
    [done] = farm_json("wait", "-o", "output")
    assert sha256(OUTPUT.read_bytes()) == done["artifact"]
    assert "kws ethos-u55-128" in farm_cli("jobs", done["batch"]).stdout
    assert ": ok" in farm_cli("logs", done["batch"]).stdout
    assert "No worker" in farm_cli("workers").stdout
    assert "Would delete 2 batches" in farm_cli("gc", "--older-than", "0d", "--dry-run").stdout


def test_waiting_for_a_check_leaves_the_models_build_alone():
    [built] = farm_json("build", "kws.tflite", *U55)
    farm_cli("check", "kws.tflite", *U55)
    assert farm_json("wait", "-o", "output") == [built]
    farm_cli("wait", 2, "-o", "output")
    assert Path(built["path"]).is_file()


def test_a_detached_hit_says_how_to_get_its_file():
    farm_cli("build", "kws.tflite", *U55)
    assert "farm wait 2 -o DIR" in farm_cli("build", "kws.tflite", *U55, "--detach").stdout


def test_check_says_why_an_operator_is_on_the_cpu():
    save("segmenter.tflite", segmenter())
    report = farm_json("check", "segmenter.tflite", *U55)
    [refused] = [operator for operator in report["operators"] if operator["where"] == "cpu"]
    assert (refused["operator"], report["cpu_ops"]) == ("RESIZE_BILINEAR", 1)
    assert " ".join(refused["reason"].split()) in " ".join(
        farm_cli("check", "segmenter.tflite", *U55).stdout.split()
    )


def test_check_of_a_bad_file_still_prints_json():
    assert farm_json("check", save("empty.tflite", b""), *U55, exit_code=1)["status"] == "failed"


def test_verify_takes_a_file_or_an_id_and_fails_for_the_wrong_source():
    [built] = farm_json("build", save("model.tflite", autoencoder()), *U55)
    assert farm_json("verify", built["artifact"][:8])["result"] == "pass"
    other = save("other.tflite", autoencoder(seed=1))
    assert "Reference: fail" in farm_cli("verify", built["path"], "--model", other, exit_code=1).stdout
    np.save("flat.npy", np.zeros(7, np.int8))
    assert "shape [7]" in farm_cli("verify", built["artifact"], "--input", "flat.npy", exit_code=2).stderr
    assert [batch["status"] for batch in farm_json("jobs")] == ["failed", "failed", "ok", "ok"]
    assert [job["status"] for job in farm_json("jobs", 3)] == ["failed"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "kws.tflite"], "Name a target"),
        (["build", "kws.tflite", "-t", "ethos-u55-129"], "Did you mean"),
        (["build", "kws.tflite", *U55, "--accelerator-config", "ethos-u55-32"], "not both"),
        (["build", "kws.tflite", *U55, "-t", "himax-we2", "-o", "x.tflite"], "can hold one build"),
        (["build", "kws.tflite", *U55, "-o", "kws.tflite"], "would be overwritten"),
        (["build", "kws.tflite", *U55, "-o", "kws.c"], "farm get"),
        (["tune", "kws.tflite", *U55, "--sram", "lots"], "not a size"),
        (["tune", "kws.tflite", *U55, "--job-timeout", "-1"], "job_timeout"),
        (["--db", "kws.tflite", "jobs"], "not a database"),
        (["verify", "kws.tflite"], "--model"),
        (["verify", "abc123"], "No artifact"),
        (["wait", "99"], "no batch 99"),
        (["gc"], "--older-than"),
        (["worker"], "needs a broker"),
        (["scheduler", "--broker", "queue"], "redis://HOST"),
        (["biuld"], "Did you mean 'build'"),
        (["measure", "3f9a"], "Give --run, or the count"),
        (["get", "-m", "kws", "-o", "x" * 300], "File name too long"),
    ],
)
def test_a_wrong_command_line_exits_with_2(arguments, message):
    assert message in farm_cli(*arguments, exit_code=2).stderr


def test_several_commands_share_a_new_sqlite_store(tmp_path):
    with Farm() as farm, Cluster(farm, tmp_path) as cluster:
        commands = [
            cluster.start("build", "kws.tflite", *U55, "-t", "ethos-u65-256", "-j", 1) for _ in range(3)
        ]
        assert [command.wait(120) for command in commands] == [0, 0, 0]
        assert [attempt.ending for attempt in farm.logs(1)] == ["ok", "ok"]


def test_ctrl_c_hands_jobs_back_and_the_same_command_resumes(tmp_path):
    gate, trace = tmp_path / "gate", tmp_path / "trace"
    with Farm() as farm, Cluster(farm, tmp_path) as cluster:
        farm.run([toy(size=2), toy("block", gate, trace)], detach=True)
        command = cluster.start("wait", 1, "-j", 1)
        wait_until(trace.exists)
        [child] = command.children()
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == 130
        assert is_gone(child)
        assert "Traceback" not in command.log.read_text()
        gate.touch()
        assert cluster.start("wait", 1).wait(60) == 0
        assert [attempt.ending for attempt in farm.logs(1)] == ["ok", "released", "ok"]


def test_a_name_outside_the_pipes_encoding_is_still_printed():
    command = [*COMMAND, "build", save("模型.tflite", autoencoder()), *U55, "--detach"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(ROOT)}
    assert rb"\u6a21\u578b" in subprocess.check_output(command, env=environment)
    assert "模型" in subprocess.check_output([*command, "--csv"], env=environment).decode()


@pytest.mark.parametrize(
    "command", [*COMMANDS, "schedule add", "schedule list", "schedule remove", "db upgrade"]
)
def test_help_has_an_example_and_fits_80_columns(command):
    text = farm_cli(*command.split(), "--help").stdout
    assert f"farm {command}" in text.partition("Example")[2]
    assert max(map(len, text.splitlines())) <= 80


def test_the_shell_completes_commands_targets_and_files():
    def complete(line):
        request = {"_FARM_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return subprocess.check_output(COMMAND, env=os.environ | request, cwd=ROOT, text=True).split()

    assert complete("farm tu") == ["plain,tune"]
    assert complete("farm build -t ethos-u65") == ["plain,ethos-u65-256", "plain,ethos-u65-512"]
    assert complete("farm build --config my") == ["file,my"]


def test_a_cache_hit_imports_nothing_that_only_a_miss_needs():
    farm_cli("build", "kws.tflite", *U55)
    script = (
        "import json, sys, farm; farm.Farm(broker='redis://127.0.0.1').build('kws.tflite', 'ethos-u55-128');"
        "print(json.dumps(list(sys.modules)))"
    )
    run = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert not {"alembic", "celery", "jinja2", "numpy", "psycopg", "rich", "workers"} & set(json.loads(run))
