import csv
import io
import json

import pytest

from farm.cli.output import Column, print_rows
from farm.files import path_component, write_atomically
from farm.settings import Settings
from farm.spec.errors import FarmError, UsageError
from farm.spec.jobs import digest
from farm.spec.options import Limits

COLUMNS = [Column("name", "name"), Column("cycles", "cycles")]


def test_a_table_aligns_numbers_and_defuses_escape_codes(capsys):
    print_rows([{"name": "a\x1b[2J\nb", "cycles": 1234567}, {"name": "c", "cycles": None}], COLUMNS, "table")
    assert capsys.readouterr().out.splitlines() == [
        "name        cycles",
        "a?[2J b  1,234,567",
        "c                -",
    ]


def test_at_a_known_width_text_wraps_and_numbers_do_not(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    print_rows([{"name": "x" * 70, "cycles": 10**12}], COLUMNS, "table")
    _, *lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) == 40
    assert "".join(lines).count("x") == 70
    assert lines[0].endswith("1,000,000,000,000")


def test_a_name_wraps_between_its_parts(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "24")
    print_rows([{"name": "mlperf_kws_ds_cnn", "cycles": 1}], COLUMNS, "table")
    assert capsys.readouterr().out.split()[2:] == ["mlperf_kws_ds_", "1", "cnn"]


def test_json_spells_a_path_that_is_not_unicode(capsys):
    print_rows([{"path": "out\udcff"}], COLUMNS, "json")
    assert json.loads(capsys.readouterr().out) == [{"path": "out\udcff"}]


def test_a_carriage_return_starts_no_row_of_csv(capsys):
    print_rows([{"name": "a\r=1+1"}], COLUMNS, "csv")
    assert capsys.readouterr().out.splitlines() == ["name", "a?=1+1"]


def test_csv_keeps_names_from_being_formulas(capsys):
    print_rows([{"name": "=1+1", "cycles": -3, "shape": (1, 2)}], COLUMNS, "csv")
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert rows == [["name", "cycles", "shape"], ["'=1+1", "-3", "[1,2]"]]


@pytest.mark.parametrize("name", ["..", ".", "", "../x", "/etc/x", "a\\b", "C:x"])
def test_a_name_stays_inside_its_folder(name, tmp_path):
    assert (tmp_path / path_component(name)).resolve().parent == tmp_path.resolve()


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(FarmError, match="Cannot write"):
        write_atomically(tmp_path / "taken", b"data")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_arguments_outrank_variables_and_bad_ones_are_named(monkeypatch):
    monkeypatch.setenv("FARM_JOB_MEMORY", "2GiB")
    monkeypatch.setenv("FARM_CONCURRENCY", "3")
    settings = Settings.load(concurrency=5)
    assert (settings.job_memory, settings.slots) == (2**31, 5)
    monkeypatch.setenv("FARM_LEASE", "soon")
    with pytest.raises(UsageError, match="lease"):
        Settings.load()


def test_a_key_is_the_same_for_a_struct_and_its_decoded_json():
    assert (
        digest(Limits(sram=1, flash=2)) == digest({"flash": 2, "sram": 1}) != digest(Limits(sram=2, flash=1))
    )
