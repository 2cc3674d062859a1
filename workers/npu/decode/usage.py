"""Which registers a kernel uses. The others hold whatever earlier kernels left there."""

from msgspec import Struct

from workers.npu.commands import AccumulatorSource, Kind, Storage
from workers.npu.decode.state import RegisterState
from workers.npu.errors import NotModelledError
from workers.npu.registers import UNARY_MODES

PADDING = ("IFM_PAD_TOP", "IFM_PAD_LEFT", "IFM_PAD_BOTTOM", "IFM_PAD_RIGHT")
_SHAPE = ("OFM_HEIGHT", "OFM_WIDTH", "OFM_DEPTH", "OFM_BLK_HEIGHT", "OFM_BLK_WIDTH", "OFM_BLK_DEPTH")
_ALWAYS = (*_SHAPE, "IFM_UPSCALE", "ACTIVATION", "ACTIVATION_MIN", "ACTIVATION_MAX", "ACC_FORMAT")
_LAYOUT = ("REGION", "HEIGHT0", "HEIGHT1", "WIDTH0", "STRIDE_Y", "STRIDE_X", "STRIDE_C")
_RESIZE = tuple(f"RESIZE_{axis}_{name}" for axis in "XY" for name in ("SCALE_N", "OFFSET", "STEP"))

# The registers that decide which others are used.
SELECTORS = ("IFM_PRECISION", "IFM2_PRECISION", "OFM_PRECISION", "IFM2_BROADCAST", "ACC_FORMAT", *PADDING)


class RegisterUsage(Struct, frozen=True):
    storage: dict[str, Storage]  # of "IFM", "OFM" and, if there is one, "IFM2"
    weight_streams: tuple[str, ...]  # prefixes of _BASE and _LENGTH
    scale_streams: tuple[str, ...]
    settings: tuple[str, ...]  # all but the addresses and lengths, which seldom repeat


def find_usage(state: RegisterState, kind: Kind, mode: str) -> RegisterUsage:
    operands = ("IFM", "IFM2", "OFM") if _has_ifm2(state, kind, mode) else ("IFM", "OFM")
    storage = {name: _storage(state, name, kind, mode) for name in operands}
    weights = _streams(state, "WEIGHT") if kind in (Kind.CONV, Kind.DEPTHWISE) and not mode else ()
    scales = _streams(state, "SCALE") if _has_scales(state, kind, mode) else ()
    settings = [*_ALWAYS, *_kind_settings(state, kind, mode)]
    settings += _u85_settings(kind, mode, weights) if state.is_u85 else _u55_settings(kind, mode, storage)
    settings += [f"{streams[0]}_REGION" for streams in (weights, scales) if streams]
    for name in operands:
        settings += _operand_settings(state, name, storage[name])
    return RegisterUsage(storage, weights, scales, tuple(settings))


def is_addressed(name: str, storage: Storage | None) -> bool:
    """Whether an operand has a place in memory. Vela gives one even to an OFM that is not stored."""
    return storage is Storage.MEMORY or (name == "OFM" and storage is Storage.NONE)


def _has_ifm2(state: RegisterState, kind: Kind, mode: str) -> bool:
    if kind is Kind.ELEMENTWISE:
        return mode not in UNARY_MODES
    if not state.is_u85 or kind is Kind.RESIZE:
        return False
    return mode == "IFM2_WEIGHTS" or state.get("ACC_FORMAT", "source") == AccumulatorSource.IFM2


def _storage(state: RegisterState, name: str, kind: Kind, mode: str) -> Storage:
    if not state.is_u85:
        return Storage.SCALAR if name == "IFM2" and state.get("IFM2_BROADCAST", "scalar") else Storage.MEMORY
    storage: Storage | None = state.meaning(f"{name}_PRECISION", "storage")
    if storage is None:
        raise NotModelledError("feature maps in three tiles by one")
    if name == "IFM" and mode == "NONE":
        return Storage.NONE
    if storage is Storage.SCALAR and (name == "OFM" or kind is not Kind.ELEMENTWISE):
        return Storage.NONE
    return storage


def _has_scales(state: RegisterState, kind: Kind, mode: str) -> bool:
    if kind in (Kind.ELEMENTWISE, Kind.RESIZE) or state.get("OFM_PRECISION", "global_scale"):
        return False
    if state.is_u85:
        return True
    # Vela's older core clears the global-scale bit for pools that do not scale at all.
    return kind is not Kind.POOL or not (mode == "MAX" or any(map(state.get, PADDING)))


def _streams(state: RegisterState, name: str) -> tuple[str, ...]:
    if state.is_u85:
        count = state.accelerator.cores if name == "WEIGHT" else 1
    else:
        count = min(state.accelerator.cores, 1 + state.get("PARALLEL_MODE"))
    return (name, *(f"{name}{core}" for core in range(1, count)))


def _kind_settings(state: RegisterState, kind: Kind, mode: str) -> list[str]:
    if kind is Kind.RESIZE:
        return ["KERNEL_HEIGHT", "KERNEL_WIDTH", *_RESIZE]
    # U55 always sets the input's depth. On U85 it is stale after a chained input.
    depth = ["IFM_DEPTH"] if kind is Kind.CONV or mode == "REDUCE_SUM" or not state.is_u85 else []
    if kind is Kind.ELEMENTWISE:
        return depth if mode in UNARY_MODES else [*depth, "IFM2_BROADCAST"]
    return [*depth, "KERNEL_HEIGHT", "KERNEL_WIDTH", "KERNEL_STRIDE", *PADDING]


def _u55_settings(kind: Kind, mode: str, storage: dict[str, Storage]) -> list[str]:
    settings = ["IFM_IB_END", "AB_START"]
    if storage.get("IFM2") is Storage.MEMORY:
        settings.append("IFM2_IB_START")
    if kind in (Kind.POOL, Kind.ELEMENTWISE):
        settings.append("OFM_SCALE")
    if mode in ("ADD", "SUB"):
        settings += ["OPA_SCALE", "OPB_SCALE"]
    return settings


def _u85_settings(kind: Kind, mode: str, weights: tuple[str, ...]) -> list[str]:
    settings = ["OFM_SCALE", "WEIGHT_FORMAT"] if weights else ["OFM_SCALE"]
    if kind is Kind.ELEMENTWISE:
        settings += ["IFM_BROADCAST", "IFM_SCALE"]
        if mode == "LRELU" or mode not in UNARY_MODES:
            settings.append("IFM2_SCALE")
    return settings


def _operand_settings(state: RegisterState, name: str, storage: Storage) -> list[str]:
    settings = [f"{name}_PRECISION", f"{name}_ZERO_POINT"]
    if is_addressed(name, storage):
        settings += [f"{name}_{part}" for part in _LAYOUT]
    elif storage is Storage.CHAINED:
        settings.append(f"{name}_REGION")
    elif storage is Storage.SCALAR:
        settings.append("OP_SCALAR" if state.is_u85 else "IFM2_SCALAR")
    return settings
