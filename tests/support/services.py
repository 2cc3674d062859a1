"""Redis and PostgreSQL servers of our own, on free loopback ports, for tests and benchmarks."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import redis


class MissingProgramError(Exception):
    pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}")
        time.sleep(0.05)
    return value


def find_program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    folders = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return Path(found)
    raise MissingProgramError(f"{name} is not installed")


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="npu-farm-"))
        self.user = {}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, stdout=log, stderr=log, **self.user
            )
        wait_until(lambda: self.process.poll() is not None or self.answers(), what=self.command[0])
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()


class Redis(Server):
    """It saves nothing, so a restart wipes it."""

    def __init__(self):
        program = find_program("redis-server")
        super().__init__()
        self.command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def answers(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False


class TlsRedis(Redis):
    """It also listens at `tls_port`, with a `certificate` for 127.0.0.1 that it signed itself."""

    def __init__(self):
        openssl = find_program("openssl")
        super().__init__()
        self.tls_port, self.certificate = free_port(), self.folder / "cert.pem"
        request = "req -x509 -nodes -newkey rsa:2048 -keyout key.pem -out cert.pem -subj /CN=farm"
        command = [openssl, *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        self.command += ["--tls-port", str(self.tls_port), "--tls-auth-clients", "no"]
        self.command += ["--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem"]


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # as in a crash: the next start recovers from the log

    def __init__(self, durable=False):
        initdb = find_program("initdb").resolve()
        super().__init__()
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        options = ["-D", "data", "-U", "farm", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, *options], cwd=self.folder, check=True, capture_output=True, **self.user)
        self.command = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port)]
        self.command += ["-k", "", "-N", "200", "-c", f"fsync={durable}"]

    def url(self, database):
        return f"postgresql://farm@127.0.0.1:{self.port}/{database}"

    def answers(self):
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        name = f"farm_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)
