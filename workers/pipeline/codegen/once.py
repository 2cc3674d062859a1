"""The streams that run only in the first inference."""

from msgspec.structs import replace

from workers.npu.commands import ARENA, CONSTANTS, Dma, DmaSide
from workers.npu.families import family_of
from workers.npu.payload import pack_payload
from workers.pipeline.graph.model import Tensor
from workers.pipeline.image import Stream


def loading_stream(like: Stream, weights: bytes, arena_bytes: int) -> Stream:
    """Copies the weights to the end of an arena of that size. With none, it does nothing."""
    copy = Dma(0, DmaSide(CONSTANTS, 0), DmaSide(ARENA, arena_bytes - len(weights)), len(weights))
    commands = family_of(like.payload.accelerator).emit([copy] if weights else [])
    scratch = Tensor("scratch", "uint8", (arena_bytes,))
    # The driver refuses a fast scratch that is larger than its own, used or not.
    cache = like.cache and Tensor("fast scratch", "uint8", like.cache.shape)
    return Stream(pack_payload(replace(like.payload, commands=commands)), weights, scratch, cache)
