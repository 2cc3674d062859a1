"""Arm's weight decompressor. On a corrupt stream it exits, crashes or hangs, so call it in the sandbox."""

import ctypes
import faulthandler
from functools import cache
from importlib.util import find_spec

_TIME_LIMIT = 60  # seconds for one stream; the largest take about one


def decompress(stream: bytes) -> bytes:
    """The stream's weights, as native 16-bit integers."""
    library, buffer = _library(), ctypes.c_void_p()
    faulthandler.dump_traceback_later(_TIME_LIMIT, exit=True)
    count = library.mlw_decode(stream, len(stream), ctypes.byref(buffer), 0)
    faulthandler.cancel_dump_traceback_later()
    values = ctypes.string_at(buffer, count * ctypes.sizeof(ctypes.c_int16))
    library.mlw_free_outbuf(buffer)
    return values


@cache
def _library() -> ctypes.CDLL:
    """The codec's C functions. Its Python wrapper, with an object for each weight, takes twice as long."""
    spec = find_spec("ethosu.mlw_codec")
    assert spec and spec.origin
    return ctypes.CDLL(spec.origin)
