"""A runner for tests. It takes its outputs from the C export's self-test, so it starts quickly.

usage: fake_device.py SCRIPT.json FOLDER. The script's keys say how it behaves, and are read at each run.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path


class FakeDevice:
    def __init__(self, folder, name="board"):
        self.script, self.log = folder / f"{name}.json", folder / f"{name}.log"
        self.command = shlex.join([sys.executable, "-S", __file__, str(self.script)])
        self.behave()

    def behave(self, **script):
        self.script.with_suffix(".new").write_text(json.dumps(script))
        self.script.with_suffix(".new").replace(self.script)

    def events(self, kind=None):
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [event for event in map(json.loads, lines) if kind in (None, event["kind"])]


def expected_outputs(folder):
    arrays = re.findall(r"uint8_t output\d+\[\] = \{(.*?)\}", (folder / "net_model.c").read_text(), re.S)
    return [bytes(int(byte, 16) for byte in re.findall(r"0x\w\w", array)) for array in arrays]


def is_in_use(log):
    """Whether the runner that last started on this device is still alive."""
    events = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    try:
        return bool(events) and Path(f"/proc/{events[-1]['pid']}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def main(script_path, folder):
    script = json.loads(script_path.read_text())
    artifact = hashlib.sha256((folder / "model.tflite").read_bytes()).hexdigest()
    request = json.loads((folder / "request.json").read_text())

    def note(kind, **facts):
        with script_path.with_suffix(".log").open("a") as log:
            print(json.dumps({"kind": kind, "artifact": artifact, "pid": os.getpid(), **facts}), file=log)

    note(
        "start",
        request=request,
        overlaps=is_in_use(script_path.with_suffix(".log")),
        secrets=[name for name in os.environ if name.startswith("FARM_DB")],
    )
    if script.get("hang"):
        note("hang", child=subprocess.Popen(["sleep", "600"]).pid)
        time.sleep(600)
    if message := script.get("fail"):
        sys.exit(message)
    time.sleep(script.get("seconds", 0))
    corrupts = artifact in script.get("corrupt", ()) or artifact not in script.get(
        "corrupt_all_but", [artifact]
    )
    corrupts |= request["arena_size"] <= script.get("corrupt_within", 0)
    for index, output in enumerate(expected_outputs(folder)):
        (folder / f"output-{index}.bin").write_bytes(bytes([output[0] ^ corrupts]) + output[1:])
    cycles = script.get("counts", {}).get(artifact, script.get("cycles", 100_000))
    result = {"source": "board", "npu_cycles": cycles, "firmware": "v1"}
    (folder / "result.json").write_text(json.dumps(result | script.get("result", {})))
    for name, text in script.get("files", {}).items():
        (folder / name).unlink() if text is None else (folder / name).write_text(text)
    note("end")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
