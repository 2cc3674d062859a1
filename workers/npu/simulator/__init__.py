"""A functional simulator: what a command stream computes, bit for bit, but not when.

Each operation runs to its end in stream order, so missing waits and a wrong BLOCKDEP do not show here.
The arithmetic is the one under which Vela's streams equal TFLite's reference kernels. It has not been
compared with silicon.
"""

from workers.npu.simulator.machine import Observer, simulate

__all__ = ["Observer", "simulate"]
