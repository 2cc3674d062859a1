"""The call into Regor itself. It runs in the sandbox, since Regor crashes even on some valid models."""

import os
import tempfile
from operator import itemgetter
from pathlib import Path

from ethosu import regor

_STDOUT = 1

Rows = list[tuple[str, ...]]


def compile_model(
    architecture: str,
    model: bytes,
    is_tosa: bool,
    system: str,
    options: str,
    columns: dict[str, tuple[str, ...]],
) -> tuple[bytes, int, str, dict[str, Rows]]:
    """The file, its cycles, Regor's log, and two or more `columns` of some debug tables."""
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), _STDOUT)
        compiled = regor.compile(architecture, model, "TOSA" if is_tosa else "TFLITE", system, options)
        log.seek(0)
        text = log.read().decode(errors="replace")
    tables = compiled.opt_database.tables
    rows: dict[str, Rows] = {name: [] for name in columns}  # Regor leaves out tables that it has nothing for
    for name in columns.keys() & tables.keys():
        rows[name] += map(itemgetter(*map(tables[name].header.index, columns[name])), tables[name].data)
    file = _raw_file(compiled) if is_tosa else compiled.model
    return file, compiled.perf_report.totalCycles, text, rows


def _raw_file(compiled: object) -> bytes:
    from ethosu.vela.rawdata_writer import write_rawdata_output_from_model  # slow, and only TOSA needs it

    with tempfile.TemporaryDirectory() as folder:
        write_rawdata_output_from_model(f"{folder}/model", compiled)
        return Path(folder, "model_vela.npz").read_bytes()
