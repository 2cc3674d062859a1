"""`python -m examples DIR` writes the example models into a folder."""

import argparse
from pathlib import Path

from examples.models import EXAMPLES

parser = argparse.ArgumentParser(prog="python -m examples", description="Write the example models.")
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)
for name, make in EXAMPLES.items():
    path = folder / f"{name}.tflite"
    path.write_bytes(make())
    print(path)
