"""Follow which bytes hold a value, to find accesses outside a region and reads of what nothing wrote."""

from collections.abc import Iterator, Mapping

import numpy as np

from workers.npu.accelerators import TABLE_MEMORY_SIZE, Accelerator
from workers.npu.commands import INTERNAL
from workers.npu.hazards.access import Access, Bytes
from workers.npu.hazards.operation import Operation

# The states of a byte, as bits.
DEFINED = 1  # it holds a value
WRITTEN = 2  # the stream has stored to it


class Memory:
    def __init__(self, states: Mapping[int, Bytes], accelerator: Accelerator) -> None:
        """`states` has the state of each byte of each region. A read-only array is a region of constants."""
        self._table_address = accelerator.table_address
        self._states = {**states, INTERNAL: np.zeros(self._table_address + TABLE_MEMORY_SIZE, np.uint8)}

    def range_faults(self, operation: Operation) -> Iterator[str]:
        for verb, accesses in (("reads", operation.reads), ("writes", operation.writes)):
            for access in accesses:
                states = self._states.get(access.region)
                start = self._table_address if access.region == INTERNAL else 0
                if states is None:
                    yield f"{verb} region {access.region}, which the file does not provide"
                elif access.start < start or access.end > len(states):
                    yield f"{verb} {_describe(access)}, which holds only bytes {start:,} to {len(states):,}"
                elif verb == "writes" and not states.flags.writeable:
                    yield f"writes {_describe(access)}, which holds constants"

    def unwritten_reads(self, operation: Operation) -> Iterator[str]:
        for access in operation.reads:
            states = self._states[access.region]
            if states.flags.writeable and not (access.view(states) & DEFINED).all():
                yield f"reads {_describe(access)}, some of which nothing has written"

    def store(self, operation: Operation) -> None:
        for access in operation.writes:
            access.view(self._states[access.region]).fill(DEFINED | WRITTEN)
        for access in operation.destroys:
            access.view(self._states[access.region]).fill(WRITTEN)

    def copy(self, source: Access, destination: Access) -> None:
        """A plain copy may carry undefined bytes along, such as the padding of a brick."""
        states = self._states[source.region]
        copied = source.view(states) if states.flags.writeable else np.uint8(DEFINED)
        destination.view(self._states[destination.region])[:] = copied | WRITTEN


def _describe(access: Access) -> str:
    region = "the table memory" if access.region == INTERNAL else f"region {access.region}"
    return f"bytes {access.start:,} to {access.end:,} of {region}"
