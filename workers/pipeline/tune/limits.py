"""Whether a build is within the user's limits, and what to say when none is."""

from collections.abc import Sequence

from farm.spec.build import Footprint, Layer
from farm.spec.errors import NoFitError
from farm.spec.options import Limits
from farm.spec.target import Target
from workers.pipeline.graph.model import Operator
from workers.pipeline.image import Image


def reserve_bytes(image: Image, target: Target, limits: Limits) -> int:
    """The part of the SRAM limit that is the runtime's. One figure serves every schedule of a model."""
    if not target.is_sram(target.arena_port):
        return 0
    return image.container.runtime_bytes() if limits.reserve is None else limits.reserve


def fits(footprint: Footprint, reserve: int, limits: Limits) -> bool:
    return sram_excess(footprint, reserve, limits) == 0 and _flash_excess(footprint, limits) == 0


def sram_excess(footprint: Footprint, reserve: int, limits: Limits) -> int:
    return 0 if limits.sram is None else max(footprint.sram_bytes + reserve - limits.sram, 0)


def shortfall(footprint: Footprint, reserve: int, limits: Limits) -> int:
    """By how many bytes a build misses the limits: the nearest miss is the one to tell the user about."""
    return sram_excess(footprint, reserve, limits) + _flash_excess(footprint, limits)


def no_fit(
    image: Image, layers: Sequence[Layer], target: Target, limits: Limits, advice: str = ""
) -> NoFitError:
    """The error for when `image`, the nearest miss, is still over a limit."""
    footprint, reserve = image.footprint(target), reserve_bytes(image, target, limits)
    sentences = []
    if sram_excess(footprint, reserve, limits):
        reserved = f", plus {reserve:,} reserved for the runtime (--reserve)" if reserve else ""
        sentences.append(
            f"No build fits in {limits.sram:,} bytes of SRAM: "
            f"the smallest needs {footprint.sram_bytes:,} bytes{reserved}."
        )
        if target.is_sram(target.const_port):
            sentences.append(
                f"Of those, {footprint.flash_bytes:,} are constants, which this target keeps in SRAM."
            )
        on_cpu = image.host_steps if target.is_sram(target.arena_port) else []
        sentences += [_peak(layers, on_cpu), *image.container.remarks(0), advice]
    if _flash_excess(footprint, limits):
        sentences.append(
            f"No build fits in {limits.flash:,} bytes of flash: the smallest needs "
            f"{footprint.flash_bytes:,} bytes for its weights and commands. "
            "Use fewer weights, or prune or cluster them so that they compress."
        )
    return NoFitError(" ".join(filter(None, sentences)))


def _flash_excess(footprint: Footprint, limits: Limits) -> int:
    return 0 if limits.flash is None else max(footprint.flash_bytes - limits.flash, 0)


def _peak(layers: Sequence[Layer], on_cpu: list[Operator]) -> str:
    demands = [(each.sram_bytes, f"layer {each.index}, {each.operator} {each.name!r}") for each in layers]
    for operator in on_cpu:
        size = sum(
            tensor.nbytes for tensor in {*operator.inputs, *operator.outputs} if not tensor.is_constant
        )
        demands.append((size, f"{operator.label} {operator.name!r} on the CPU"))
    if not demands:
        return ""
    size, culprit = max(demands, key=lambda demand: demand[0])
    return f"The peak is set by {culprit}, which needs {size:,} bytes."
