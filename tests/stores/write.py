"""Writes the stores in this folder, with the release that they are named after.

    cd CHECKOUT_OF_THAT_RELEASE && PYTHONPATH=. python PATH_TO/write.py 0.1.0

It uses only that release's API, its example builder and its test servers. Beside each dump it
saves what the release itself read in the views, for later releases to be held to.
"""

import json
import lzma
import os
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from farm.spec.records import Measurement

from examples.builder import ModelBuilder
from farm import Farm
from farm.store.views import VIEWS
from farm.targets import vela_target
from tests.support.services import Postgres, find_program

U55 = "ethos-u55-128"
MANIFEST = f"""name = "nightly"
models = ["net.tflite", "sum.tflite", "missing.tflite"]
targets = ["{U55}"]
mode = "build"
schedule = "0 2 * * *"
"""


def network(seed):
    net = ModelBuilder(seed)
    return net.build(net.conv(net.conv(net.input((1, 8, 8, 4)), 8, kernel=3), 4, kernel=1))


def sum_over_two_axes(seed):
    """Vela 5.2.0 compiles this wrongly, and says nothing."""
    net = ModelBuilder(seed)
    x = net.input((1, 6, 5 + seed, 8))
    total = net.real[x].sum(axis=(1, 2), keepdims=True)
    return net.build(net.operator("SUM", [x, net.parameter((1, 2))], total, schema.ReducerOptionsT(True)))


def use(farm):
    [net] = farm.build("net.tflite", U55)
    farm.tune("net.tflite", "ethos-u65-256")
    farm.build("net.tflite", vela_target(U55, [], None, "Sram_Only"))
    farm.build("net.tflite", "ethos-u55-64", flash=1)
    farm.sweep("zoo.toml")
    farm.build("net.tflite", vela_target(U55, [], None, "Sram_Only"))
    farm.schedule_add("zoo.toml")
    farm.measure([Measurement(net.artifact, 4321)])
    assert farm.verify(net.artifact).passed
    assert farm.verify(net.artifact, "other.tflite").failed
    [known_wrong] = farm.build("verified_sum.tflite", U55)
    assert farm.verify(known_wrong.artifact, inputs=["sample.npy"]).failed
    farm.build("other.tflite", U55, detach=True)
    rows = {view: farm.sql(f"SELECT * FROM {view}") for view in VIEWS}
    return msgspec.to_builtins(rows)


def save(name, sql, views):
    text = json.dumps({"sql": sql, "views": views}).replace(str(Path.cwd()), "/nightly")
    Path(__file__).with_name(f"{sys.argv[1]}-{name}.json.xz").write_bytes(lzma.compress(text.encode()))


def main():
    socket.gethostname = lambda: "worker"
    models = {"net": network(0), "other": network(1)}
    for name, data in (models | {"sum": sum_over_two_axes(0), "verified_sum": sum_over_two_axes(1)}).items():
        Path(f"{name}.tflite").write_bytes(data)
    np.save("sample.npy", np.random.default_rng(0).integers(-128, 128, (1, 6, 6, 8), np.int8))
    Path("zoo.toml").write_text(MANIFEST)

    with Farm("farm.db", "", concurrency=1) as farm:
        views = use(farm)
    save("sqlite", "\n".join(sqlite3.connect("farm.db").iterdump()), views)

    with Postgres() as server:
        url = server.new_database()
        with Farm(url, "", concurrency=1) as farm:
            views = use(farm)
        dump = subprocess.check_output([find_program("pg_dump"), "--inserts", "--no-owner", url], text=True)
        save("postgresql", re.sub(r"(?m)^(--|\\).*\n", "", dump), views)  # less comments and psql's commands


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
