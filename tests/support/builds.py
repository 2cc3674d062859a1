"""Stock Vela's builds of the example models, compiled once for all the tests that check them."""

from functools import cache

from examples.models import EXAMPLES
from farm.spec.options import VelaOptions
from farm.targets import builtin_target
from workers.pipeline.formats.tflite.compiled import arena_offsets, set_arena_offsets
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.vela.options import LOWERING
from workers.pipeline.vela.regor import run_regor

FAMILIES = ("ethos-u55-128", "ethos-u65-512", "ethos-u85-256")
PERFORMANCE, SIZE = VelaOptions(), VelaOptions(optimise="Size")


@cache
def example(name):
    return EXAMPLES[name]()


@cache
def stock(model, target="ethos-u55-128", options=PERFORMANCE):
    """`model` is a file's bytes or an example's name."""
    source = example(model) if isinstance(model, str) else model
    return run_regor(source, builtin_target(target), options).file


def lowering(model, target="ethos-u55-128"):
    return stock(model, target, LOWERING)


def edited(file, edit):
    """The file after `edit(model, offsets)` has changed its model or its allocation."""
    model = read_model(file)
    offsets = arena_offsets(model)
    edit(model, offsets)
    set_arena_offsets(model, offsets)
    return write_model(model)
