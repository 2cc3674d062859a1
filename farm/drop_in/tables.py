"""Vela's summary and per-layer tables, with its columns and the figures of our build."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from farm.drop_in.flags import Invocation
from farm.files import as_cell
from farm.records import Detail
from farm.spec.target import Target
from farm.spec.usage import Usage

_AREAS = {"Sram": "sram", "Dram": "dram", "OnChipFlash": "on_chip_flash", "OffChipFlash": "off_chip_flash"}
_AREA_TITLES = {
    "Sram": "SRAM",
    "Dram": "DRAM",
    "OnChipFlash": "On-chip Flash",
    "OffChipFlash": "Off-chip Flash",
}
_TRAFFIC = ("feature_map_read_bytes", "feature_map_write_bytes", "weight_read_bytes", "weight_write_bytes")
_ACCESS_COLUMNS = ("NPU", "SRAM AC", "DRAM AC", "OnFlash AC", "OffFlash AC")
_LAYER_COLUMNS = (
    *("Original Operator", "NNG Operator", "Target", "Staging Usage", "Peak% (Staging)", "Op Cycles"),
    *("Network% (cycles)", *_ACCESS_COLUMNS, "MAC Count", "Network% (MAC)", "Util% (MAC)", "Name"),
)
_KIB, _GIB = 1 << 10, 1 << 30


def summary(invocation: Invocation, detail: Detail, usage: Usage) -> dict[str, str | float]:
    """The one row of NETWORK_summary_SYSTEM.csv."""
    target, entry = detail.target, detail.entry
    cycles, macs = entry.cycles or 0, sum(layer.macs for layer in detail.layers)
    rate = target.core_clock / cycles if cycles else float("nan")
    cache_size = (
        target.cache_size
        if invocation.options.arena_cache_size is None
        else invocation.options.arena_cache_size
    )
    operators = (entry.npu_ops or 0) + (entry.cpu_ops or 0)
    cascades = Counter(layer.cascade for layer in detail.layers if layer.cascade is not None)
    traffic: dict[str, Counter[str]] = defaultdict(Counter)
    for memory, port in zip(target.ports, usage.ports, strict=True):
        traffic[memory.kind].update({name: getattr(port, name) for name in (*_TRAFFIC, "cycles")})
    used = _memory_used(detail)
    row: dict[str, str | float] = {
        "experiment": "default",
        "network": invocation.network.stem,
        "accelerator_configuration": target.accelerator.title().replace("-", "_"),
        "system_config": invocation.system_config,
        "memory_mode": invocation.memory_mode,
        "core_clock": float(target.core_clock),
        "arena_cache_size": (target.address_space if cache_size is None else cache_size) / _KIB,
        **{f"{area}_bandwidth": _bandwidth(target, kind) / _GIB for kind, area in _AREAS.items()},
        "weights_storage_area": _AREA_TITLES[_constants_area(target)],
        "feature_map_storage_area": _AREA_TITLES[target.ports[target.arena_port].kind],
        "inferences_per_second": rate,
        "batch_size": 1,
        "inference_time": cycles / target.core_clock,
        "passes_before_fusing": operators,
        "passes_after_fusing": operators - cascades.total() + len(cascades),
        **{f"{area}_memory_used": used[kind] / _KIB for kind, area in _AREAS.items()},
        "total_original_weights": usage.weight_bytes,
        "total_npu_encoded_weights": usage.constant_bytes,
    }
    for kind, area in _AREAS.items():
        row |= {f"{area}_{name}": traffic[kind][name] for name in _TRAFFIC}
        row[f"{area}_total_bytes"] = sum(traffic[kind][name] for name in _TRAFFIC)
    row |= {"nn_macs": macs, "nn_tops": 2 * macs * rate / 1e12, "cycles_npu": usage.compute_cycles}
    row |= {f"cycles_{area}_access": traffic[kind]["cycles"] for kind, area in _AREAS.items()}
    return row | {"cycles_total": cycles}


def summary_csv(row: Mapping[str, str | float]) -> bytes:
    return _csv(row, [row.values()])


def layers_csv(detail: Detail) -> bytes:
    """NETWORK_per-layer.csv. We do not split a layer's cycles by memory, so those cells are empty."""
    layers, width = detail.layers, int(detail.target.accelerator.rpartition("-")[2])
    peak = max((layer.sram_bytes for layer in layers), default=0)
    cycles, macs = sum(layer.cycles for layer in layers), sum(layer.macs for layer in layers)
    rows = (
        [
            *(each.operator, each.operator, "NPU", each.sram_bytes, _percent(each.sram_bytes, peak)),
            *(each.cycles, _percent(each.cycles, cycles), *[""] * len(_ACCESS_COLUMNS)),
            *(each.macs, _percent(each.macs, macs), _percent(each.macs, each.cycles * width), each.name),
        ]
        for each in layers
    )
    return _csv(_LAYER_COLUMNS, rows)


def _csv(header: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    cells = ([as_cell(each) if isinstance(each, str) else each for each in row] for row in rows)
    csv.writer(text).writerows([header, *cells])
    return text.getvalue().encode()


def _percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0


def _constants_area(target: Target) -> str:
    """Vela lists constants that lie in SRAM as on-chip flash, so that its SRAM figure is the arena's."""
    return "OnChipFlash" if target.is_sram(target.const_port) else target.ports[target.const_port].kind


def _memory_used(detail: Detail) -> Counter[str]:
    target, entry, used = detail.target, detail.entry, Counter[str]()
    used[target.ports[target.arena_port].kind] += entry.arena_bytes or 0
    used[target.ports[target.cache_port].kind] += entry.fast_scratch_bytes or 0
    used[_constants_area(target)] += entry.flash_bytes or 0
    return used


def _bandwidth(target: Target, kind: str) -> float:
    """In bytes a second. For a memory that no port reaches, Vela gives that of one port at full speed."""
    shares = (memory.clock_scale * memory.ports_used for memory in target.ports if memory.kind == kind)
    return target.core_clock * target.bus_bytes * next(shares, 1.0)
