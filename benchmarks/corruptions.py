"""Builds 500 seeded corruptions of small models through the farm, under a cap on time and memory.

python -m benchmarks.corruptions [FOLDER]   FOLDER adds its models of under 16 KiB to the generated ones
"""

import argparse
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from examples.models import keyword_spotter, segmenter, upscaler
from farm import Farm
from workers.pipeline.formats.tflite.read import read_model

SMALL = 16 << 10


def corrupted(file: bytes, random: np.random.Generator) -> bytes:
    """Changes one to four bytes. Weights are spared: a change there only gives another valid model."""
    data = np.frombuffer(file, np.uint8).copy()
    is_structure = np.ones(len(file), bool)
    for tensor in read_model(file).tensors():
        if tensor.data is not None and len(tensor.data) > 64:
            start = file.index(tensor.data)
            is_structure[start : start + len(tensor.data)] = False
    places = random.choice(np.flatnonzero(is_structure), random.integers(1, 5))
    flips = (
        1 << random.integers(0, 8, len(places))
        if random.random() < 0.5
        else random.integers(1, 256, len(places))
    )
    data[places] ^= flips.astype(np.uint8)
    return data.tobytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", default="ethos-u55-128")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.tflite")) if arguments.folder else []
    models = [keyword_spotter(), upscaler(), segmenter()]
    models += [path.read_bytes() for path in paths if path.stat().st_size < SMALL]
    random = np.random.default_rng(arguments.seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(arguments.count):
            (folder / f"{number}.tflite").write_bytes(corrupted(models[number % len(models)], random))
        (folder / "intact.tflite").write_bytes(models[0])
        with Farm(folder / "farm.db", job_timeout=20, job_memory="2GiB") as farm:
            results = farm.build(folder, arguments.target)
    outcomes = Counter(re.sub(r"'.*|\d[\d,]*", "_", result.error or "built")[:90] for result in results)
    for outcome, count in outcomes.most_common():
        print(f"{count:4} {outcome}")
    assert [result.status for result in results if result.model == "intact"] == ["ok"]
    unexplained = [each for each in results if re.search(r"Traceback|\w+Error\b", each.error or "")]
    for result in unexplained:
        print(f"{result.model}: {result.error}")
    print(f"{len(unexplained)} of {arguments.count} ended in an internal error.")


if __name__ == "__main__":
    main()
