import csv
import io
import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace

from farm import Farm
from farm.records import Measurement
from farm.spec.errors import UsageError
from farm.spec.options import VelaOptions
from farm.spec.request import Model
from farm.store.views import VIEWS
from farm.targets import named_target, vela_target
from tests.support.cluster import farm_cli, farm_json
from tests.support.sweeps import HOSTILE_NAMES, small_model

U55 = "ethos-u55-128"


@pytest.fixture
def built(farm, monkeypatch, tmp_path):
    """Two models, and a smaller but slower build of one of them."""
    monkeypatch.setenv("FARM_DB", farm.settings.db)
    monkeypatch.chdir(tmp_path)
    light, heavy = Model("light", small_model()), Model("heavy", small_model(kernel=7))
    results = farm.build([light, heavy], U55) + farm.build(heavy, U55, vela=VelaOptions("Size"))
    return dict(zip(("light", "heavy", "small"), results, strict=True))


def ids(*args):
    return [row["artifact"] for row in farm_json(*args)]


def test_artifacts_filters_and_sorts(built):
    light, heavy, small = (result.artifact for result in built.values())
    assert built["small"].cycles > built["heavy"].cycles
    assert ids("artifacts", "--sort", "cycles") == [light, heavy, small]
    assert ids("artifacts", "--sort", "newest", "-n", 1) == [small]
    assert ids("artifacts", "--best") == [heavy, light]
    assert ids("artifacts", "-m", "L*", "-t", "ethos-*") == [light]
    need = built["small"].sram_bytes + built["small"].reserve_bytes
    assert ids("artifacts", "-m", "heavy", "--best", "--fits", need) == [small]
    assert ids("artifacts", "-m", "heavy", "--fits", need - 1) == []
    assert light[:10] in farm_cli("artifacts").stdout
    assert "Did you mean 'heavy'" in farm_cli("artifacts", "-m", "haevy", exit_code=2).stderr
    assert "2 builds match" in farm_cli("show", "-t", U55, exit_code=2).stderr


def test_a_model_and_a_target_mean_the_latest_request(built, farm):
    heavy, small = built["heavy"].artifact, built["small"].artifact
    model, names = Model("heavy", small_model(kernel=7)), ("-m", "heavy", "-t", U55)
    need = built["small"].sram_bytes + built["small"].reserve_bytes
    for flags, artifact in (((), small), (("--best",), heavy), (("--best", "--fits", need), small)):
        assert ids("get", *names, *flags) == [artifact]
        assert (
            set(ids("layers", *names, *flags))
            == {farm_json("show", *names, *flags)["artifact"]}
            == {artifact}
        )
        farm_cli("report", *names, *flags)
        assert artifact in Path("report.html").read_text()
    assert "is within" in farm_cli("show", *names, "--fits", need - 1, exit_code=1).stderr

    [queued] = farm.build(model, U55, sram="1MiB", detach=True)
    assert "has not finished" in farm_cli("get", *names, exit_code=1).stderr
    farm.cancel(queued.batch)
    assert ids("get", *names) == [small]
    farm.build(model, U55, flash=1)
    assert "no_fit" in farm_cli("get", *names, exit_code=1).stderr
    assert not Path(f"output/{U55}/heavy_vela.tflite").exists()
    assert ids("get", *names, "--best") == [heavy]


def test_a_target_from_velas_flags_does_not_pass_for_the_built_in_one(tmp_path):
    model, flags = Model("net", small_model()), vela_target(U55, [], None, "Sram_Only")
    assert vela_target(U55).name == U55
    with Farm() as farm:
        builtin, other = farm.build(model, [U55, flags], output=tmp_path)
        assert Path(other.path).parent.name == f"{U55}-Ethos_U55_High_End_Embedded-Sram_Only"
        assert farm.show(model="net", target=U55).entry.artifact == builtin.artifact != other.artifact


def test_show_takes_the_later_of_a_build_and_a_tune(built, farm):
    light = Model("light", small_model())
    farm.tune(light, U55)
    assert farm.show(model="light").entry.mode == "tune"
    farm.build(light, U55)
    assert farm.show(model="light").entry.mode == "build"


def test_layers_of_one_artifact_and_the_worst_of_all(built):
    rows = {name: farm_json("layers", built[name].artifact[:8].upper()) for name in ("light", "heavy")}
    assert [(row["index"], row["operator"]) for row in rows["light"]] == [(n, "CONV_2D") for n in range(3)]
    assert sum(row["cycles"] for row in rows["light"]) == built["light"].cycles
    cycles = sorted((row["cycles"] for each in rows.values() for row in each), reverse=True)
    for count in (1, 2, 3, 50):
        assert [row["cycles"] for row in farm_json("layers", "--best", "-n", count)] == cycles[:count]
    assert "#1 CONV_2D" in farm_cli("layers").stdout


def test_measurements_decide_which_is_best_and_outlive_gc(built, tmp_path):
    heavy, small = built["heavy"].artifact, built["small"].artifact
    farm_cli("measure", small[:8], "1,000")
    assert ids("artifacts", "-m", "heavy", "--best") == [heavy]

    (tmp_path / "bench.csv").write_text(f"artifact,cycles\n{heavy},2000\nffffffffff,5\n")
    farm_cli("measure", "bench.csv", exit_code=2)
    assert farm_json("show", heavy)["board_cycles"] is None

    (tmp_path / "bench.csv").write_text(f"artifact,cycles\n{heavy},500\n{heavy},2000\n")
    assert "2,000 board" in farm_cli("measure", "bench.csv").stdout
    assert ids("artifacts", "-m", "heavy", "--best") == [small]
    farm_cli("gc", "--max-size", 0)
    assert set(ids("artifacts")) == {heavy, small}


def test_a_measurement_belongs_to_one_target():
    board = named_target("himax-we2")
    overclocked = replace(board, name="overclocked", target=replace(board.target, core_clock=5e8))
    with Farm() as farm:
        [artifact] = {
            result.artifact for result in farm.build(Model("net", small_model()), [board, overclocked])
        }
        with pytest.raises(UsageError, match="the one measured"):
            farm.measure([Measurement(artifact, 7)])
        farm.measure([Measurement(artifact, 7, "fvp", "overclocked")])
        assert [entry.fvp_cycles for entry in farm.artifacts()] == [None, 7]


@pytest.mark.parametrize(
    "target",
    [named_target("himax-we2"), vela_target("ethos-u65-512", [], None, "Dedicated_Sram_256KB")],
    ids=["board", "custom"],
)
def test_the_commands_that_show_gives_make_the_same_bytes(target, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    vela = VelaOptions("Size", cop_format="COP2", separate_io_regions=True, ignore_ops=("ADD", "MUL"))
    with Farm() as farm:
        [result] = farm.build(Model("-it's", small_model()), target, flash="1MiB", reserve=0, vela=vela)
    fetch, build = map(shlex.split, farm_cli("show", result.artifact[:6]).stdout.splitlines()[-2:])
    farm_cli(*fetch[1:])
    [again] = farm_json(*build[1:])
    assert (again["artifact"], again["cached"]) == (result.artifact, True)


def test_sql_reads_the_documented_views(built, farm):
    query = "SELECT model, count(*) n, sum(cycles) total FROM v_layers WHERE model LIKE 'l%' GROUP BY 1;"
    assert farm_json("sql", query) == [{"model": "light", "n": 3, "total": built["light"].cycles}]
    assert farm_json("sql", "SELECT 1 AS n, ':2' AS n") == [{"n": 1, "n_": ":2"}]
    manual = (Path(__file__).parents[2] / "docs" / "database.md").read_text("utf-8")
    for view in VIEWS:
        names = view, *farm.sql(f"SELECT * FROM {view}").columns
        assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_query_with_no_rows_still_has_a_csv_header():
    assert farm_cli("sql", "SELECT model, cycles FROM v_results", "--csv").stdout == "model,cycles\n"


def test_the_database_refuses_sql_that_writes(built, farm, tmp_path):
    for statement in (
        "DELETE FROM layers",
        "SELECT 1; DELETE FROM layers",
        "SELECT 1; COMMIT; DELETE FROM layers; COMMIT",
        "WITH gone AS (DELETE FROM layers RETURNING 1) SELECT * FROM gone",
        "DROP VIEW v_layers",
        "SELECT nextval('jobs_id_seq')",
        "PRAGMA query_only = OFF",
        f"VACUUM INTO '{tmp_path}/copy.db'",
        f"ATTACH '{tmp_path}/copy.db' AS other",
        "",
    ):
        farm_cli("sql", statement, exit_code=2)
    assert farm.sql("SELECT count(*) FROM v_layers").rows == [(9,)]
    assert not (tmp_path / "copy.db").exists()
    farm.measure([Measurement(built["light"].artifact, 1)])  # the store's own connections still write


def test_names_stay_text_in_sql_and_csv(farm, monkeypatch):
    monkeypatch.setenv("FARM_DB", farm.settings.db)
    farm.build([Model(name, small_model(name=name)) for name in HOSTILE_NAMES], U55)
    for name in HOSTILE_NAMES:
        [first, *_] = csv.DictReader(io.StringIO(farm_cli("layers", f"--model={name}", "--csv").stdout))
        escaped = f"'{name}" if name[0] in "=-" else name
        assert (first["model"], first["name"]) == (escaped, f"{escaped}1")
