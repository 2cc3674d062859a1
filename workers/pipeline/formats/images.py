"""From a compiled file in any format to its Image."""

from functools import lru_cache

from farm.spec.errors import ModelError
from farm.spec.file_kinds import kind_of, seems_compiled
from workers.pipeline.formats.pte.package import PteContainer
from workers.pipeline.formats.raw import RawContainer
from workers.pipeline.formats.tflite.package import image_of
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.image import Image


@lru_cache(maxsize=3)  # a candidate, its lowering, and a rival: each is parsed and decoded once in a process
def read_image(file: bytes) -> Image:
    match kind_of(file):
        case "tflite":
            return image_of(read_model(file), file)
        case "pte":
            return PteContainer(file).image()
        case "raw":
            return RawContainer(file).image()
    raise ModelError(
        "The compiled file is not a .tflite file, a .pte or Vela's raw .npz. "
        "Give the one that the compiler wrote."
    )


def is_compiled(file: bytes) -> bool:
    """Whether it holds command streams. Raises `ModelError` if it seems to, and is damaged."""
    return seems_compiled(file) and bool(read_image(file).streams)
