"""docker-compose.yml, resolved by Compose's own rules, and its commands run as plain processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from examples.models import autoencoder
from farm import Farm
from farm.spec.request import Model
from tests.support.cluster import ROOT, Cluster
from tests.support.services import free_port, wait_until

needs_compose = pytest.mark.skipif(
    not shutil.which("docker-compose"), reason="docker-compose is not installed"
)


def compose_config(**passwords):
    command = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"]} | passwords
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@needs_compose
def test_there_is_no_built_in_password_and_no_open_port():
    assert "_PASSWORD in .env" in compose_config().stderr
    services = json.loads(compose_config(POSTGRES_PASSWORD="a", REDIS_PASSWORD="b").stdout)["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    assert [name for name, each in services.items() if "healthcheck" not in each] == ["migrate"]
    assert services["scheduler"]["volumes"][0]["read_only"]


def test_the_pages_command_and_health_check_work(tmp_path):
    web, port = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["web"], str(free_port())

    def here(words):
        return [word.replace("0.0.0.0", "127.0.0.1").replace("8000", port) for word in words]

    def healthy():
        check = [sys.executable, *here(web["healthcheck"]["test"][2:])]
        return not subprocess.run(check, capture_output=True).returncode

    with Farm() as farm, Cluster(farm, tmp_path) as cluster:
        assert not healthy()
        server = cluster.start(*here(web["command"]))
        wait_until(healthy)
        server.terminate()
        assert server.wait(60) == 0


def test_the_services_commands_and_health_checks_work(postgres, redis_server, tmp_path):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    with Farm(postgres.new_database(), redis_server.url) as farm, Cluster(farm, tmp_path) as cluster:

        def healthy(name):
            form, *command = services[name]["healthcheck"]["test"]
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            environment = os.environ | {"FARM_DB": farm.settings.db, "PATH": path}
            words = [word.replace("$$", "$") for word in command]
            return not subprocess.run(words, shell=form == "CMD-SHELL", env=environment).returncode

        assert cluster.start(*services["migrate"]["command"]).wait(60) == 0
        assert not healthy("worker")
        scheduler, worker = (cluster.start(*services[name]["command"]) for name in ("scheduler", "worker"))
        wait_until(lambda: cluster.name_of(worker) and "Scheduling" in scheduler.log.read_text())
        assert healthy("worker")
        assert healthy("scheduler")
        assert farm.build(Model("model", autoencoder()), "ethos-u55-128")[0].status == "ok"
        for process in (scheduler, worker):
            process.terminate()
            assert process.wait(60) == 0
