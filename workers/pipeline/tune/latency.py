"""The whole model's time, NPU and CPU, and the limit on it."""

from msgspec.structs import replace

from farm.spec.build import Build, BuildFacts, Timing
from farm.spec.errors import NoFitError
from farm.spec.options import Limits
from farm.spec.target import Target
from farm.spec.times import format_time
from workers.pipeline.cpu.estimate import estimate_cpu, operator_cycles
from workers.pipeline.formats.images import read_image
from workers.pipeline.graph.flow import is_edge_conversion
from workers.pipeline.image import Image

_DIGITS = 6  # of a millisecond: one cycle at 1 GHz
_WORTH_SAYING = 0.05  # of the time or the arena: a smaller saving is no reason to change an interface


def timing_of(image: Image, npu_cycles: int, target: Target, limits: Limits) -> Timing:
    """The CPU waits for the NPU, so their times add up."""
    cpu, npu_ms = estimate_cpu(image), round(1000 * npu_cycles / target.core_clock, _DIGITS)
    if cpu.unpriced:
        return Timing(npu_ms, unpriced=cpu.unpriced)
    cpu_ms = _cpu_ms(cpu.cycles, target, limits)
    return Timing(npu_ms, cpu.cycles, cpu_ms, round(npu_ms + cpu_ms, _DIGITS))


def with_cycle_limit(image: Image, target: Target, limits: Limits) -> Limits:
    """The limits, with the NPU cycles that `latency` leaves. A tune's candidates share this CPU work."""
    if limits.latency is None:
        return limits
    timing = timing_of(image, 0, target, limits)
    if timing.cpu_ms is None:
        raise too_slow(image, 0, target, limits)
    left = limits.latency - timing.cpu_ms + 10**-_DIGITS / 2
    return replace(limits, cycles=max(int(left * target.core_clock / 1000), 0))


def too_slow(image: Image, npu_cycles: int, target: Target, limits: Limits, advice: str = "") -> NoFitError:
    """The error for when the quickest build that fits, with these cycles, is over a limit on time."""
    if limits.latency is None:
        return NoFitError(
            f"No build that fits takes at most {limits.cycles:,} NPU cycles: "
            f"the quickest takes {npu_cycles:,}, by our estimate."
        )
    timing, limit = timing_of(image, npu_cycles, target, limits), format_time(limits.latency, _DIGITS)
    if timing.latency_ms is None or timing.cpu_ms is None:
        return NoFitError(f"No build is known to run in {limit}. {_unknown(timing)}")
    if timing.cpu_ms >= limits.latency:
        advice = "The CPU's part is over the limit by itself: farm check says why operators run there."
    return NoFitError(
        f"No build that fits runs in {limit}: the quickest takes {format_time(timing.latency_ms, _DIGITS)} "
        f"by our estimate, of which {format_time(timing.cpu_ms)} is on the CPU. {advice}".rstrip()
    )


def timed(build: Build, target: Target, limits: Limits, offers_int_io: bool, advice: str = "") -> Build:
    """The build with its timing. Raises `NoFitError`, which ends with `advice`, if that is over the limit."""
    image, facts = read_image(build.artifact), build.facts
    timing = timing_of(image, facts.cycles, target, limits)
    saving = _int_io_saving(image, facts, timing, target, limits) if offers_int_io else ""
    if limits.latency is not None and (timing.latency_ms is None or timing.latency_ms > limits.latency):
        raise too_slow(image, facts.cycles, target, limits, advice)
    notes = (*facts.notes, *filter(None, (_unknown(timing), saving)))
    return replace(build, facts=replace(facts, timing=timing, notes=notes))


def _cpu_ms(cycles: int, target: Target, limits: Limits) -> float:
    return round(1000 * cycles / (limits.cpu_clock or target.core_clock), _DIGITS)


def _unknown(timing: Timing) -> str:
    names = ", ".join(timing.unpriced)
    return names and f"There is no estimate for {names} on the CPU, so the whole model's time is unknown."


def _int_io_saving(image: Image, facts: BuildFacts, timing: Timing, target: Target, limits: Limits) -> str:
    graph = image.model.main
    edges = [operator for operator in graph.operators if is_edge_conversion(operator, graph)]
    if not edges:
        return ""
    cycles = sum(operator_cycles(operator) or 0 for operator in edges)
    time = _cpu_ms(cycles, target, limits)
    operands = [tensor for operator in edges for tensor in (*operator.inputs, *operator.outputs)]
    # Vela's layers need what they did. A tune's spread into whatever room the floats leave them.
    layers = facts.layers if facts.scheduled_by == "vela" and not target.has_dedicated_cache else ()
    floor = max(
        [0, *(each.nbytes for each in operands if not each.is_float), *(each.sram_bytes for each in layers)]
    )
    arena = facts.footprint.arena_bytes
    memory = min(sum(tensor.nbytes for tensor in operands if tensor.is_float), arena - floor)
    savings = []
    if time >= _WORTH_SAYING * (timing.latency_ms or timing.npu_ms):
        savings.append(f"{format_time(time)} ({cycles:,} CPU cycles)")
    if memory >= _WORTH_SAYING * arena:
        savings.append(
            f"up to {memory:,} bytes of {'SRAM' if target.is_sram(target.arena_port) else 'arena'}"
        )
    return f"--int-io would save {' and '.join(savings)}, by dropping the float edges." if savings else ""
