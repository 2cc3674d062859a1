import os
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import pytest

from farm import Farm
from farm.store.schema import open_store
from tests.support import toy_jobs
from tests.support.services import MissingProgramError, Postgres, Redis
from tests.support.sweeps import program
from workers.jobs import KINDS

os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    """Keep every test away from the user's store and broker."""
    for name in [name for name in os.environ if name.startswith("FARM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FARM_DB", f"sqlite:///{tmp_path}/farm.db")


def start_or_skip(server):
    try:
        return server()
    except MissingProgramError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def postgres():
    with start_or_skip(Postgres) as server:
        yield server


@pytest.fixture
def redis_server():
    with start_or_skip(Redis) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def db_url(request):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return os.environ["FARM_DB"]
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(db_url):
    store = open_store(db_url)
    yield store
    store.close()


@pytest.fixture
def farm(db_url, monkeypatch):
    """A Farm on each kind of database, with a local pool that also knows the toy jobs."""
    for kind, function in toy_jobs.KINDS.items():
        monkeypatch.setitem(KINDS, kind, function)
    with Farm(db_url, concurrency=2) as farm:
        yield farm


@pytest.fixture(scope="session")
def arm_firmware():
    program("qemu-system-arm")
    if not any(distributions(name="mlia-ethos-u")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mlia-ethos-u is not installed")


@pytest.fixture
def tosa_tools(monkeypatch):
    """The extra `tosa`. `make install` keeps it in a folder of its own, since it pins an older NumPy."""
    monkeypatch.syspath_prepend(Path(sys.prefix, "tosa"))
    if find_spec("tosa_reference_model") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("tosa-tools is not installed")
