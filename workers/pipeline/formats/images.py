"""From a compiled file in any format to its Image."""

from functools import lru_cache

from farm.spec.errors import ModelError
from workers.pipeline.formats.tflite.compiled import ETHOS_U
from workers.pipeline.formats.tflite.package import image_of
from workers.pipeline.formats.tflite.read import read_model
from workers.pipeline.image import Image


@lru_cache(maxsize=3)  # a candidate, its lowering, and a rival: each is parsed and decoded once in a process
def read_image(file: bytes) -> Image:
    if file[4:8] != b"TFL3":
        raise ModelError("The compiled file is not a .tflite file. Give the one that the compiler wrote.")
    return image_of(read_model(file), file)


def is_compiled(file: bytes) -> bool:
    """Whether it holds command streams. Raises `ModelError` if it seems to, and is damaged."""
    return file[4:8] == b"TFL3" and ETHOS_U.encode() in file and bool(read_image(file).streams)
