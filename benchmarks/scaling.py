"""CPU seconds and peak memory of each command, on generated models of growing width and depth.

Run it as:
    python -m benchmarks.scaling [--commands build,check] [--models tiny,base]

Memory is that of the largest process. Vela's own command is the first row, as the floor for `build`.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks.commands import FARM, VELA, compile_sources, scratch, usage_of

MODELS = {
    "tiny": "autoencoder()",
    "base": "mobilenet(size=128, width=6, repeats=3)",  # about MobileNetV2's size and depth
    "wide": "mobilenet(size=128, width=22, repeats=3)",
    "deep": "mobilenet(size=128, width=6, repeats=40)",
}
TARGET = "ethos-u55-128"
COMMANDS = {
    "vela": f"model.tflite --accelerator-config {TARGET} --verbose-performance",
    "build": f"build model.tflite -t {TARGET}",
    "API": f"""-c "import farm; assert farm.Farm('api.db').build('model.tflite', '{TARGET}')[0].artifact" """,
    "build again": f"build model.tflite -t {TARGET}",
    "check": f"check model.tflite -t {TARGET}",
    "verify": f"verify output/{TARGET}/model_vela.tflite --model model.tflite --random-inputs 0",
    "tune": f"tune model.tflite -t {TARGET}",
    "tune again": f"tune model.tflite -t {TARGET}",
    "jobs": "jobs 1",
    "logs": "logs 1",
    "wait": "wait 1 -o again",
    "artifacts": "artifacts",
    "layers": "layers",
    "show": "show -m model",
    "sql": "sql 'SELECT operator, sum(cycles) FROM v_layers GROUP BY 1'",
    "get": "get -m model --format c --self-test -o c",
    "report": "report -m model -o report.html",
    "gc": "gc --older-than 0d",
}


def generate(model: str) -> bytes:
    """In another process, because a child's peak memory starts from its parent's."""
    script = f"import sys, examples.models; sys.stdout.buffer.write(examples.models.{MODELS[model]})"
    return subprocess.check_output([sys.executable, "-c", script])


def measure(name: str, folder: Path) -> str:
    program = {"vela": VELA, "API": sys.executable}.get(name, FARM)
    usage = usage_of([program, *shlex.split(COMMANDS[name])], folder)
    return f"{usage.ru_utime + usage.ru_stime:.2f} s {usage.ru_maxrss // 1024:5} MiB" if usage else "failed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--commands", default=",".join(COMMANDS))
    parser.add_argument("--models", default=",".join(MODELS))
    args = parser.parse_args()
    compile_sources()
    for model in args.models.split(","):
        with scratch() as folder:
            path = folder / "model.tflite"
            path.write_bytes(generate(model))
            print(f"{model}: {path.stat().st_size / 2**20:.1f} MiB")
            for name in args.commands.split(","):
                print(f"  {name:12}{measure(name, folder):>20}", flush=True)


if __name__ == "__main__":
    main()
