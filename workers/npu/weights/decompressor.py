"""Arm's weight decompressor, in a process of its own.

On a corrupt stream it exits or crashes instead of raising. `multiprocessing` is no help, since a daemonic
worker may not use it. This file is also the child's script where there is no fork, so it imports nothing
of ours.
"""

import ctypes
import faulthandler
import os
import signal
import struct
import subprocess
import sys
from typing import IO

from ethosu import mlw_codec

_TIME_LIMIT = 60  # seconds for one stream; the largest take about one
_LENGTH = struct.Struct("<Q")
# The module exports its C functions. Its Python wrapper, with an object for each weight, takes twice as long.
_LIBRARY = ctypes.CDLL(mlw_codec.__file__)


class Decompressor:
    """One child, which serves streams until one kills it or it is closed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._requests: IO[bytes]
        self._replies: IO[bytes]
        # A fork is far quicker, but safe only on Linux.
        if sys.platform == "linux":
            self._fork()
        else:
            self._spawn()

    def decompress(self, stream: bytes) -> bytes | None:
        """The weights as native 16-bit integers, or None if the child did not survive the stream."""
        _send(self._requests, stream)
        return _receive(self._replies)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        else:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._requests.close()
        self._replies.close()

    def _fork(self) -> None:
        (child_input, requests), (replies, child_output) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                os.close(requests)
                os.close(replies)
                _serve(child_input, child_output)
            finally:
                os._exit(0)
        os.close(child_input)
        os.close(child_output)
        self._requests, self._replies = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")

    def _spawn(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout


def _send(pipe: IO[bytes], data: bytes) -> None:
    pipe.write(_LENGTH.pack(len(data)))
    pipe.write(data)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes | None:
    header = pipe.read(_LENGTH.size)
    return pipe.read(_LENGTH.unpack(header)[0]) if header else None


def _serve(input_descriptor: int, output_descriptor: int) -> None:
    requests, replies = os.fdopen(input_descriptor, "rb"), os.fdopen(os.dup(output_descriptor), "wb")
    # The parent reports a death, so the last words are not wanted.
    faulthandler.disable()
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    while (stream := _receive(requests)) is not None:
        _die_after(_TIME_LIMIT)
        values = _decode(stream)
        _die_after(0)
        _send(replies, values)


def _die_after(seconds: int) -> None:
    """Ends this process, even inside C code that a corrupt stream has derailed. Zero calls that off."""
    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(seconds)


def _decode(stream: bytes) -> bytes:
    buffer = ctypes.c_void_p()
    count = _LIBRARY.mlw_decode(stream, len(stream), ctypes.byref(buffer), 0)
    values = ctypes.string_at(buffer, count * ctypes.sizeof(ctypes.c_int16))
    _LIBRARY.mlw_free_outbuf(buffer)
    return values


if __name__ == "__main__":
    _serve(0, 1)
