"""A kernel's scales, rounding and activation. The families differ most here."""

from msgspec.structs import replace

from workers.npu.accelerators import TABLE_SLOT_SIZE
from workers.npu.commands import (
    INTERNAL,
    AccumulatorSource,
    Activation,
    Arithmetic,
    Kind,
    ResizeAxis,
    Scale,
    Span,
)
from workers.npu.decode.state import RegisterState
from workers.npu.registers import NARROW_SCALE, U55_OPERAND_SHIFTS


def read_arithmetic(state: RegisterState, kind: Kind, mode: str) -> Arithmetic:
    return _u85_arithmetic(state, kind) if state.is_u85 else _u55_arithmetic(state, mode)


def _limits(state: RegisterState, signed: bool) -> tuple[int, int]:
    return state.quantized("ACTIVATION_MIN", signed), state.quantized("ACTIVATION_MAX", signed)


def _table_size(index_size: int, output_size: int) -> int:
    """A table's bytes. A 16-bit index interpolates in 512 bases and slopes; an 8-bit one picks an entry."""
    return 512 * 4 if index_size == 2 else 256 * output_size


def _u55_arithmetic(state: RegisterState, mode: str) -> Arithmetic:
    rounding = state.meaning("OFM_PRECISION", "rounding")
    global_scale = bool(state.get("OFM_PRECISION", "global_scale"))
    scaled = global_scale and "OFM_SCALE" in state.values
    swap = "IFM2_BROADCAST" in state.values and bool(state.get("IFM2_BROADCAST", "swap"))
    first, second = _u55_operand_scales(state) if mode in ("ADD", "SUB") else (Scale(), Scale())
    input_rounding = state.meaning("IFM_PRECISION", "rounding")
    return Arithmetic(
        activation=_u55_activation(state),
        ofm_scale=Scale(**state.fields("OFM_SCALE") if scaled else {}, rounding=rounding),
        ifm_scale=replace(second if swap else first, rounding=input_rounding),
        ifm2_scale=replace(first if swap else second, rounding=input_rounding),
        swap_operands=swap,
        accumulator_bits=state.meaning("ACC_FORMAT", "bits"),
        global_scale=global_scale,
    )


def _u55_operand_scales(state: RegisterState) -> tuple[Scale, Scale]:
    """The scales of operands A and B. Either both are multiplied, or one is scaled and the other shifted."""
    scaled_operand = state.meaning("IFM_PRECISION", "scaled_operand")
    if scaled_operand is None:
        return Scale(NARROW_SCALE.unpack(state.values["OPA_SCALE"])), Scale(state.get("OPB_SCALE"))
    left_shift = U55_OPERAND_SHIFTS.get(state.meaning("IFM_PRECISION", "size"), 0)
    scaled = Scale(
        state.get("OPA_SCALE", "multiplier"), state.get("OPA_SCALE", "shift"), double_round=left_shift
    )
    shifted = Scale(2**left_shift // 2)
    return (scaled, shifted) if scaled_operand == "A" else (shifted, scaled)


def _u55_activation(state: RegisterState) -> Activation:
    function, slot = state.meaning("ACTIVATION", "function")
    output_size = state.meaning("OFM_PRECISION", "size")
    forced = state.meaning("ACTIVATION", "forced_type")
    size, signed = forced or (output_size, bool(state.get("OFM_PRECISION", "signed")))
    limits = _limits(state, signed) if size <= 2 else None
    if function != "TABLE":
        return Activation(limits, function, None, size if function else 0)
    address = state.accelerator.table_address + slot * TABLE_SLOT_SIZE
    return Activation(limits, function, Span(INTERNAL, address, _table_size(size, output_size)), size)


def _u85_arithmetic(state: RegisterState, kind: Kind) -> Arithmetic:
    ifm_scale, ifm2_scale, ofm_scale = (_u85_scale(state, f"{name}_SCALE") for name in ("IFM", "IFM2", "OFM"))
    source = state.meaning("ACC_FORMAT", "source")
    return Arithmetic(
        activation=_u85_activation(state),
        ofm_scale=ofm_scale,
        ifm_scale=ifm_scale,
        ifm2_scale=ifm2_scale,
        accumulator_bits=state.meaning("ACC_FORMAT", "bits"),
        global_scale=bool(state.get("OFM_PRECISION", "global_scale")),
        accumulator_source=AccumulatorSource.RESET if kind in (Kind.ELEMENTWISE, Kind.RESIZE) else source,
        transpose=state.meaning("OFM_PRECISION", "transpose"),
        reverse=state.meaning("OFM_PRECISION", "reverse"),
        resize=(_resize_axis(state, "Y"), _resize_axis(state, "X")) if kind is Kind.RESIZE else None,
    )


def _u85_scale(state: RegisterState, name: str) -> Scale:
    if name not in state.values:
        return Scale()
    fields = state.fields(name)
    rounding = state.meaning(name, "rounding")
    return Scale(fields["multiplier"], fields["shift"], rounding, fields["double_round"])


def _u85_activation(state: RegisterState) -> Activation:
    function = state.meaning("ACTIVATION", "function")
    signed = function.signed if function else bool(state.get("OFM_PRECISION", "signed"))
    limits = None if state.get("ACTIVATION", "no_clip") else _limits(state, signed)
    if not function:
        return Activation(limits)
    size = _table_size(function.index_size, state.meaning("OFM_PRECISION", "size"))
    table = Span(INTERNAL, state.get("ACTIVATION", "table") * size, size)
    return Activation(limits, function.name, table, function.index_size)


def _resize_axis(state: RegisterState, axis: str) -> ResizeAxis:
    unit = state.get(f"RESIZE_{axis}_SCALE_N")
    step = state.fields(f"RESIZE_{axis}_STEP")
    return ResizeAxis(step["whole"] * unit + step["remainder"], state.get(f"RESIZE_{axis}_OFFSET"), unit)
