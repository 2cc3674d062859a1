"""Times `farm eval` on random samples, and holds its score to a plain loop over `farm run`'s outputs.

usage: python -m benchmarks.scoring MODEL.tflite [--samples N]...
"""

import resource
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.commands import FARM, compile_sources, scratch, usage_of
from farm import Farm
from workers.pipeline.execute.samples import TensorSpec, searching_sample
from workers.pipeline.formats.tflite.read import read_model

_SAVE = "built.tflite"


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--samples", "counts", type=int, multiple=True, default=[1000, 4000])
@click.option("--looped", default=20, help="How many of the samples to run one at a time.")
def main(model: Path, counts: tuple[int, ...], looped: int) -> None:
    """MODEL is a classifier with one input."""
    compile_sources()
    graph = read_model(model.read_bytes()).main
    spec, classes = TensorSpec.of(graph.inputs[0]), graph.outputs[0].size
    for count in counts:
        with scratch() as folder:
            _write_samples(folder / "x.npy", spec, count)
            np.save(folder / "y.npy", np.arange(count) % classes)
            assert usage_of(
                [FARM, "build", str(model.absolute()), "-t", "ethos-u55-128", "-o", _SAVE], folder
            )
            started = time.perf_counter()
            usage = usage_of([FARM, "eval", _SAVE, "--data", "x.npy", "--labels", "y.npy", "-j", "2"], folder)
            click.echo(f"{count:,} samples: {time.perf_counter() - started:.1f} s, {_described(usage)}")
            if count == counts[-1]:
                _compare_with_a_loop(folder, looped)


def _write_samples(path: Path, spec: TensorSpec, count: int) -> None:
    """One at a time, since a child's peak memory starts from this process's."""
    with path.open("wb") as file:
        header = {"descr": spec.dtype.str, "fortran_order": False, "shape": (count, *spec.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for number in range(count):
            file.write(searching_sample([spec], number)[0].tobytes())


def _described(usage: resource.struct_rusage | None) -> str:
    assert usage, "farm eval failed"
    return f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, largest process {usage.ru_maxrss >> 10} MiB"


def _compare_with_a_loop(folder: Path, count: int) -> None:
    samples, labels = (np.load(folder / name, mmap_mode="r")[:count] for name in ("x.npy", "y.npy"))
    with Farm(folder / "farm.db", "") as farm:
        outputs = np.concatenate([farm.simulate(folder / _SAVE, each, real=True)[0] for each in samples])
        score = farm.evaluate(
            folder / _SAVE, samples, labels=labels, metric=lambda own, _: np.array_equal(own[0], outputs)
        )
    assert score.metric
    assert score.accuracy == np.mean(outputs.argmax(axis=1) == labels)
    click.echo(f"The outputs and the accuracy equal those of {count} runs of one sample.")


if __name__ == "__main__":
    main()
