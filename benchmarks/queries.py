"""Time each listing and `farm diff` on a store of 10,000 artifacts and a million layer rows.

    python -m benchmarks.queries

The store is made up: 50 runs of 50 models on 4 targets, in which every model changes in every run, which is
the worst case for `diff`. Commands run in this process, so imports are left out. The figure is the best
wall-clock time of three, with output captured.
"""

import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

from click.testing import CliRunner
from sqlalchemy import insert

from farm import Farm
from farm.cli import cli
from farm.spec.build import Check, Checks, Placement, Rival
from farm.spec.jobs import digest
from farm.store import tables
from farm.store.artifacts import put_targets
from farm.targets import builtin_target
from tests.support.services import Postgres

RUNS, MODELS, LAYERS = 50, 50, 100
TARGETS = ("himax-we2", "alif-e7-hp", "corstone-320", "nxp-imx93")
OPTIONS = b'{"limits":{"sram":1138688}}'
SOME_ID = digest("artifact", 5000)[:10]
COMMANDS = [
    ["artifacts"],
    ["artifacts", "--json"],
    ["artifacts", "--csv"],
    ["artifacts", "--best", "--fits", "200KiB", "--sort", "cycles"],
    ["artifacts", "-m", "model7", "-t", "himax-we2"],
    ["show", SOME_ID],
    ["layers", SOME_ID],
    ["layers"],
    ["layers", "nightly", "--worst", "100"],
    ["diff"],
    ["diff", "nightly~49", "nightly", "--json"],
    ["diff", SOME_ID, digest("artifact", 5200)[:10]],
    ["measure", SOME_ID, "1000"],
    ["sql", "SELECT model, min(cycles) FROM v_artifacts GROUP BY model"],
    ["sql", "SELECT * FROM v_layers ORDER BY cycles DESC LIMIT 10"],
    ["report", "-o", "{folder}/report.html"],
]


def fill(farm: Farm) -> None:
    with farm.store.write() as db:
        db.execute(
            insert(tables.toolchains),
            {column.name: getattr(farm.toolchain, column.name) for column in tables.toolchains.c},
        )
        target_ids = put_targets(db, map(builtin_target, TARGETS))
    pairs = list(product(range(MODELS), TARGETS))
    for run in range(1, RUNS + 1):
        rows: dict[str, list[dict[str, object]]] = {
            "batches": [{"id": run, "name": "nightly", "priority": 1}],
            "models": [{"sha256": digest(run, model), "name": "", "size": 0} for model in range(MODELS)],
        }
        for number, (model, target) in enumerate(pairs, start=(run - 1) * len(pairs) + 1):
            links = {"model_sha256": digest(run, model), "target_id": target_ids[builtin_target(target)]}
            names = {"batch_id": run, "model_name": f"model{model}", "target_name": target}
            for table, more in _result(number, links, names, farm.toolchain.id).items():
                rows.setdefault(table, []).extend(more)
        with farm.store.write() as db:
            for table, values in rows.items():
                db.execute(insert(tables.metadata.tables[table]), values)


def _result(
    number: int, links: dict[str, str], names: dict[str, object], toolchain: str
) -> dict[str, list[dict[str, object]]]:
    rng = random.Random(number)
    shape, passed = (1, 32, 32, 16), Check("pass", "")
    layers = [
        {"artifact_id": number, "position": n, "subgraph": 0, "operator_index": n, "operator": "CONV_2D"}
        | {"name": f"model/block{n}/conv", "input_shape": shape, "output_shape": shape, "macs": 10**6}
        | {"cycles": rng.randrange(10**5), "sram_bytes": rng.randrange(10**5), "bound": "macs"}
        for n in range(LAYERS)
    ]
    sram = rng.randrange(10**5, 3 * 10**5)
    job = {
        "id": number,
        "kind": "tune",
        "args": b"{}",
        "toolchain": toolchain,
        "state": "ok",
        "result": b"{}",
    }
    artifact = (
        {
            "id": number,
            "sha256": digest("artifact", number),
            "size": 0,
            "job_id": number,
            "toolchain": toolchain,
        }
        | {"cycles": sum(layer["cycles"] for layer in layers), "cycles_by": "stream", "scheduled_by": "farm"}
        | {"arena_bytes": sram, "sram_bytes": sram, "fast_scratch_bytes": 0, "flash_bytes": 10**5}
        | {"reserve_bytes": 2048, "npu_ops": LAYERS, "cpu_ops": 0, "input_overwritten": True}
        | {"checks": Checks(passed, passed, passed), "notes": (), "front": ()}
        | {"against_vela": Rival("--optimise Size", 10**7, sram, sram, 10**5, True, 10**7)}
        | {"placements": [Placement(0, n, "CONV_2D", f"model/block{n}/conv", "npu") for n in range(LAYERS)]}
    )
    return {
        "jobs": [job | {"priority": 1, "cost": 0}],
        "requests": [links | names | {"kind": "tune", "options": OPTIONS, "job_id": number, "cached": False}],
        "artifacts": [artifact | links],
        "layers": layers,
    }


def seconds(url: str, command: list[str]) -> float:
    start = time.perf_counter()
    result = CliRunner().invoke(cli, ["--db", url, *command], catch_exceptions=False)
    elapsed = time.perf_counter() - start
    assert result.exit_code == 0 or (command[0], result.exit_code) == ("diff", 1), result.output
    return elapsed


def report(urls: list[str], folder: str) -> None:
    print("SQLite  PostgreSQL  command")
    for command in COMMANDS:
        arguments = [word.format(folder=folder) for word in command]
        sqlite, postgresql = (min(seconds(url, arguments) for _ in range(3)) for url in urls)
        print(f"{sqlite:5.2f}s  {postgresql:9.2f}s  farm {' '.join(command)}", flush=True)


@contextmanager
def filled_stores() -> Iterator[tuple[list[str], str]]:
    """The URLs of a filled SQLite and a filled PostgreSQL store, and a scratch folder."""
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        urls = [f"sqlite:///{folder}/farm.db", postgres.new_database()]
        for url in urls:
            with Farm(url) as farm:
                fill(farm)
        yield urls, folder


def main() -> None:
    with filled_stores() as (urls, folder):
        report(urls, folder)


if __name__ == "__main__":
    main()
