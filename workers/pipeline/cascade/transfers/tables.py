"""Which slot of SHRAM each lookup table goes to, and when it may be loaded."""

from dataclasses import dataclass

from workers.npu.accelerators import TABLE_MEMORY_SIZE, TABLE_SLOT_SIZE, Accelerator
from workers.npu.commands import Span
from workers.pipeline.cascade.steps import Step
from workers.pipeline.ir.parts import Barrier, Copy

_SLOTS = TABLE_MEMORY_SIZE // TABLE_SLOT_SIZE


@dataclass(eq=False)
class TableLoad:
    source: Span
    address: int
    free_from: int  # the first step that does not need what the slots held before
    steps: list[int]  # that use it


def table_loads(steps: list[Step | Copy | Barrier], accelerator: Accelerator) -> list[TableLoad]:
    """The loads of tables, in order of first use. A new table takes the slots that were used longest ago."""
    loads = []
    slots: list[TableLoad | None] = []
    for position, step in enumerate(steps):
        table = step.part.table if isinstance(step, Step) else None
        if isinstance(step, Barrier) or (accelerator.tables_share_banks and not table):
            slots = [None] * _SLOTS
        if not table:
            continue
        count = -(-table.length // TABLE_SLOT_SIZE)
        places = [slots[slot : slot + count] for slot in range(0, _SLOTS, count)]
        intact = [held[0] for held in places if held[0] and held[0].source == table and len(set(held)) == 1]
        if intact:
            intact[0].steps.append(position)
            continue
        free_from, place = min(
            (max((load.steps[-1] + 1 for load in held if load), default=0), place)
            for place, held in enumerate(places)
        )
        # Where tables share banks with the buffers, any running kernel may overwrite them.
        free_from = position if accelerator.tables_share_banks else free_from
        loads.append(
            TableLoad(
                table, accelerator.table_address + place * count * TABLE_SLOT_SIZE, free_from, [position]
            )
        )
        slots[place * count : (place + 1) * count] = [loads[-1]] * count
    return loads
