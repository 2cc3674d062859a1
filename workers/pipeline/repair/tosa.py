"""From a TOSA graph to a build that equals Arm's reference model, or to a refusal."""

from farm.spec.build import Placement, Repair
from farm.spec.errors import ModelError
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.execute.tosa import require_reference
from workers.pipeline.formats.tosa.edit import with_copies
from workers.pipeline.formats.tosa.read import BLOCK, MOVES, TosaGraph, read_tosa
from workers.pipeline.graph.flow import producers
from workers.pipeline.graph.model import Operator, Tensor
from workers.pipeline.legalize.prepare import Prepared, VelaBuild, compile_prepared, main_shapes
from workers.pipeline.repair.judge import CheckedFile, checked


def settle_tosa(
    file: bytes, target: Target, vela: VelaOptions, thorough: bool
) -> tuple[Prepared, VelaBuild, CheckedFile]:
    source = read_tosa(file)
    require_reference()
    sliced, faults = _sliced_products(source), []
    for copies in ({}, sliced) if sliced else ({},):
        prepared = _prepared(source, copies)
        build = compile_prepared(prepared, target, vela)
        result = checked(build.image, file, target, thorough)
        if not result.fault and result.verdict.reference.result == "pass":
            return prepared, build, result
        faults.append(result.fault or result.verdict.reference.reason)
    raise ModelError(f"Vela's build of this graph did not pass its checks, so it is withheld. {faults[-1]}")


def _sliced_products(source: TosaGraph) -> dict[Operator, list[int]]:
    """The batched MATMULs, each with those of its operands that are a slice.

    Vela reads a slice in place, and then loses the slice's start when it takes the batches apart.
    """
    made_by = producers(source.graph.operators)

    def is_slice(tensor: Tensor) -> bool:
        for _ in made_by:  # a damaged graph may have a cycle
            operator = made_by.get(tensor)
            if operator is None or operator.kind == "SLICE" or operator.kind not in MOVES:
                break
            tensor = operator.inputs[0]
        return tensor in made_by and made_by[tensor].kind == "SLICE"

    products = (each for each in source.graph.operators if each.kind == "MATMUL")
    operands = {
        operator: [
            position
            for position, tensor in enumerate(operator.inputs[:2])
            if tensor.shape[:1] > (1,) and tensor.dtype in ("int8", "int16") and is_slice(tensor)
        ]
        for operator in products
    }
    return {operator: positions for operator, positions in operands.items() if positions}


def _prepared(source: TosaGraph, copies: dict[Operator, list[int]]) -> Prepared:
    placements = tuple(
        Placement(0, index, operator.kind, operator.name, "npu", segment=0)
        for operator, index in source.indices.items()
    )
    # Constants, and the copies, count with the operator that follows them.
    sources: list[int] = []
    added = 0
    for position, (operator, index) in enumerate(source.indices.items()):
        added += len(copies.get(operator, ()))
        sources += [position] * (index + added + 1 - len(sources))
    sources += sources[-1:] * (source.block.length(BLOCK.operators) + added - len(sources))
    notes = tuple(
        f"MATMUL {operator.name!r} reads copies of its sliced operands, because Vela's build without them "
        "differs from Arm's reference model."
        for operator in copies
    )
    return Prepared(
        with_copies(source, copies) if copies else source.file,
        placements,
        tuple(map(main_shapes, source.indices)),
        tuple(sources),
        (),
        notes,
        tuple(Repair("copy", operator.kind, operator.name) for operator in copies),
    )
