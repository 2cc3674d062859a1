"""Made-up stored results, for the tests of comparing, ranking and rendering."""

from datetime import datetime
from itertools import count

from farm.records import Entry

_ids = count(1)


def entry(**changes):
    number = next(_ids)
    figures = {
        "artifact": f"{number:064x}",
        "build_id": number,
        "cycles": 1000,
        "cycles_by": "stream",
        "board_cycles": None,
        "fvp_cycles": None,
        "sram_bytes": 2000,
        "arena_bytes": changes.get("sram_bytes", 2000),
        "fast_scratch_bytes": 0,
        "flash_bytes": 3000,
        "reserve_bytes": 0,
        "npu_ops": 5,
        "cpu_ops": 0,
        "scheduled_by": "farm",
    }
    request = {
        "request_id": number,
        "requested_at": datetime(2027, 1, 1),
        "model": "kws",
        "target": "board",
        "mode": "tune",
        "options": "{}",
        "status": "ok",
        "error": None,
        "model_sha256": "m",
        "target_id": "t",
        "toolchain": "c",
    }
    return Entry(
        **request | (figures if changes.get("status", "ok") == "ok" else dict.fromkeys(figures)) | changes
    )
