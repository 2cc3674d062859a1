"""A kernel's scales, rounding and activation. The families differ most here."""

from workers.npu.accelerators import TABLE_SLOT_SIZE
from workers.npu.commands import (
    INTERNAL,
    AccumulatorSource,
    Activation,
    Arithmetic,
    Kind,
    ResizeAxis,
    Rounding,
    Scale,
    Span,
)
from workers.npu.decoding.state import State
from workers.npu.registers import U55_FIRST_TABLE

_U55_ROUNDING = (Rounding.DOUBLE, Rounding.TRUNCATE, Rounding.NATURAL)
_U55_FUNCTIONS = {0: "", 3: "TANH", 4: "SIGMOID"} | {U55_FIRST_TABLE + slot: "TABLE" for slot in range(8)}
_U55_FORCED_RANGES = {0: None, 2: (1, False), 3: (1, True), 5: (2, True)}  # bytes, signed
_U55_OPERAND_SHIFTS = {1: 20, 2: 15, 4: 15}  # of ADD and SUB, by input size; no register holds it

# function: name, bytes in an index
_U85_FUNCTIONS = {0: ("", 0), 10: ("TANH", 2), 11: ("SIGMOID", 2)}
_U85_FUNCTIONS |= dict.fromkeys((1, 4, 5, 7), ("TABLE", 1)) | dict.fromkeys((8, 9), ("TABLE", 2))
_U85_UNSIGNED_TABLE = 1
_U85_TRANSPOSES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}


def read_arithmetic(state: State, kind: Kind, mode: str) -> Arithmetic:
    return _u85_arithmetic(state, kind) if state.is_u85 else _u55_arithmetic(state, mode)


def _limits(state: State, signed: bool) -> tuple[int, int]:
    return state.quantized("ACTIVATION_MIN", signed), state.quantized("ACTIVATION_MAX", signed)


def _table_size(index_size: int, output_size: int) -> int:
    """A 16-bit index interpolates in 512 pairs of base and slope; an 8-bit one picks an entry."""
    return 512 * 4 if index_size == 2 else 256 * output_size


def _u55_arithmetic(state: State, mode: str) -> Arithmetic:
    rounding = state.choose("OFM_PRECISION", "rounding", _U55_ROUNDING)
    scaled = "OFM_SCALE" in state.values and state.get("OFM_PRECISION", "global_scale")
    swap = "IFM2_BROADCAST" in state.values and bool(state.get("IFM2_BROADCAST", "swap"))
    first, second = _u55_operand_scales(state) if mode in ("ADD", "SUB") else (Scale(), Scale())
    return Arithmetic(
        activation=_u55_activation(state),
        ofm_scale=Scale(**state.fields("OFM_SCALE") if scaled else {}, rounding=rounding),
        ifm_scale=second if swap else first,
        ifm2_scale=first if swap else second,
        swap_operands=swap,
        accumulator_bits=state.choose("ACC_FORMAT", "format", (32, 40, 16)),
    )


def _u55_operand_scales(state: State) -> tuple[Scale, Scale]:
    """Of operands A and B. Either both are multiplied, or one is scaled in full and the other shifted."""
    scaled_operand = state.choose("IFM_PRECISION", "scaled_operand", (None, "A", "B"))
    if scaled_operand is None:
        return Scale(state.get("OPA_SCALE", "multiplier") & 0xFFFF), Scale(state.get("OPB_SCALE"))
    left_shift = _U55_OPERAND_SHIFTS.get(1 << state.get("IFM_PRECISION", "size_log2"), 0)
    rounding = state.choose("IFM_PRECISION", "rounding", _U55_ROUNDING)
    scaled = Scale(**state.fields("OPA_SCALE"), rounding=rounding, double_round=left_shift)
    shifted = Scale(1 << left_shift >> 1)
    return (scaled, shifted) if scaled_operand == "A" else (shifted, scaled)


def _u55_activation(state: State) -> Activation:
    function = state.choose("ACTIVATION", "function", _U55_FUNCTIONS)
    output_size = 1 << state.get("OFM_PRECISION", "size_log2")
    forced = state.choose("ACTIVATION", "clip_range", _U55_FORCED_RANGES)
    size, signed = forced or (output_size, bool(state.get("OFM_PRECISION", "signed")))
    limits = _limits(state, signed) if size <= 2 else None
    if function != "TABLE":
        return Activation(limits, function, None, size if function else 0)
    slot = state.get("ACTIVATION", "function") - U55_FIRST_TABLE
    address = state.accelerator.table_address + slot * TABLE_SLOT_SIZE
    return Activation(limits, function, Span(INTERNAL, address, _table_size(size, output_size)), size)


def _u85_arithmetic(state: State, kind: Kind) -> Arithmetic:
    ifm_scale, ifm2_scale, ofm_scale = (_u85_scale(state, f"{name}_SCALE") for name in ("IFM", "IFM2", "OFM"))
    source = state.choose("ACC_FORMAT", "source", tuple(AccumulatorSource))
    return Arithmetic(
        activation=_u85_activation(state),
        ofm_scale=ofm_scale,
        ifm_scale=ifm_scale,
        ifm2_scale=ifm2_scale,
        accumulator_bits=state.choose("ACC_FORMAT", "format", (32, 48)),
        accumulator_source=AccumulatorSource.RESET if kind in (Kind.ELEMENTWISE, Kind.RESIZE) else source,
        transpose=state.choose("OFM_PRECISION", "transpose", _U85_TRANSPOSES),
        reverse=state.choose("OFM_PRECISION", "reverse", (None, 0, 1, 2)),
        resize=(_resize_axis(state, "Y"), _resize_axis(state, "X")) if kind is Kind.RESIZE else None,
    )


def _u85_scale(state: State, name: str) -> Scale:
    if name not in state.values:
        return Scale()
    fields = state.fields(name)
    rounding = state.choose(name, "rounding", tuple(Rounding))
    return Scale(fields["multiplier"], fields["shift"], rounding, fields["double_round"])


def _u85_activation(state: State) -> Activation:
    function, index_size = state.choose("ACTIVATION", "function", _U85_FUNCTIONS)
    signed = bool(state.get("OFM_PRECISION", "signed"))
    if function:
        signed = state.get("ACTIVATION", "function") != _U85_UNSIGNED_TABLE
    limits = None if state.get("ACTIVATION", "no_clip") else _limits(state, signed)
    if not function:
        return Activation(limits)
    size = _table_size(index_size, 1 << state.get("OFM_PRECISION", "size_log2"))
    return Activation(
        limits, function, Span(INTERNAL, state.get("ACTIVATION", "table") * size, size), index_size
    )


def _resize_axis(state: State, axis: str) -> ResizeAxis:
    unit = state.get(f"RESIZE_{axis}_SCALE_N")
    step = state.fields(f"RESIZE_{axis}_STEP")
    return ResizeAxis(step["whole"] * unit + step["remainder"], state.get(f"RESIZE_{axis}_OFFSET"), unit)
