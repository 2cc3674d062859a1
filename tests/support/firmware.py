"""Compiles and runs small firmwares on the host."""

import shlex
import subprocess
import sys

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def run(*command, stdin=b""):
    done = subprocess.run(command, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def refusal(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    return done.stderr


def runner_command(module, *flags):
    return shlex.join([sys.executable, "-m", f"workers.runners.{module}", *map(str, flags)])
