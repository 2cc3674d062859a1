"""From a source file to a legalized model whose build has passed its checks."""

from dataclasses import replace
from typing import NamedTuple

import msgspec

from farm.spec.build import Repair
from farm.spec.file_kinds import kind_of
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from farm.spec.verdict import Verdict
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.source import load_source
from workers.pipeline.graph.model import Operator
from workers.pipeline.legalize.constant_folding import Folding
from workers.pipeline.legalize.draft import Draft
from workers.pipeline.legalize.improve import Improver
from workers.pipeline.legalize.int_io import use_integer_edges
from workers.pipeline.legalize.prepare import Prepared, VelaBuild, prepared_of, vela_build
from workers.pipeline.legalize.rewriting import Rewriter
from workers.pipeline.legalize.tidying import tidy
from workers.pipeline.repair.judge import CheckedFile, Judge
from workers.pipeline.repair.search import Cure, RepairSearch
from workers.pipeline.repair.tosa import settle_tosa
from workers.pipeline.vela.regor import RegorError
from workers.pipeline.vela.trial import Trial


class Settled(NamedTuple):
    prepared: Prepared
    build: VelaBuild
    verdict: Verdict


def settle(
    source: bytes,
    target: Target,
    vela: VelaOptions,
    int_io: bool = False,
    thorough: bool = False,
    rewrite: bool = True,
) -> Settled:
    """A model that needs no edit reaches Regor byte for byte, and is compiled and checked once."""
    if kind_of(source) == "tosa":
        prepared, build, judged = settle_tosa(source, target, vela, thorough)
        return Settled(prepared, with_mends(build, judged, target), judged.verdict)
    draft = Draft(load_source(source))
    graphs = [replace(graph, operators=list(graph.operators)) for graph in draft.model.subgraphs]
    _edit_source(draft, int_io)
    rewriter = Rewriter(draft, target, vela)
    search = RepairSearch(rewriter, Judge(draft, target, vela, thorough), source, graphs[0].operators)
    try:
        is_edited = draft.notes or draft.sources
        first = search.until_compiled() if is_edited else Trial(draft.model, source, target, vela)
    except RegorError:
        first = search.until_compiled()
    improved = Improver(rewriter, first, search.until_compiled).run() if rewrite else first
    trial, result = search.until_right(improved)
    cures = _in_effect(search.cures, draft, trial)
    draft.notes += [f"{cure.change}, because {cure.cause}." for cure in cures]
    if cures and trial is not improved:
        draft.notes.append(_cost(improved, trial, target, vela))
    prepared = prepared_of(graphs, draft, trial, vela, tuple(cure.change.repair for cure in cures))
    assert result
    return Settled(
        prepared, with_mends(vela_build(prepared, trial, target, vela), result, target), result.verdict
    )


def with_mends(build: VelaBuild, result: CheckedFile, target: Target) -> VelaBuild:
    """The build with the file that was checked, whose streams may have been mended."""
    if not result.mended:
        return build
    file, mends = result.mended
    return msgspec.structs.replace(
        build,
        file=file,
        unmended=build.file,
        footprint=read_image(file).footprint(target),
        notes=(*build.notes, *mends),
        repairs=(Repair("stream"),),
    )


def _edit_source(draft: Draft, int_io: bool) -> None:
    main = draft.model.main
    if any(map(_misstates_size, main.operators)) and Folding(main).apply(draft):
        draft.notes.append("Worked out the shapes that the file leaves open, with the batch size pinned.")
    tidy(draft)
    if int_io:
        use_integer_edges(draft)


def _misstates_size(operator: Operator) -> bool:
    """With a free batch size, the converter writes 1 for any size that depends on it."""
    if operator.kind != "RESHAPE" or not operator.inputs or not operator.outputs:
        return False
    result = operator.outputs[0]
    return -1 in (result.signature or ()) and operator.inputs[0].size != result.size


def _in_effect(cures: list[Cure], draft: Draft, trial: Trial) -> list[Cure]:
    """The cures that a later rule or the CPU has not made needless."""
    live = {draft.source(operator) for operator in trial.live}

    def stands(cure: Cure) -> bool:
        operator, replacement, *_ = cure.change
        now = draft.replacements.get(operator)
        is_kept = (now and now.rule == replacement.rule) if replacement else operator in draft.held
        return bool(is_kept) and draft.source(operator) in live

    return list(filter(stands, cures))


def _cost(faulty: Trial, repaired: Trial, target: Target, vela: VelaOptions) -> str:
    cycles = repaired.output.cycles - faulty.output.cycles
    costs = [f"{cycles:+,} NPU cycles by Vela's estimate"]
    if vela.tensor_allocator != "LinearAlloc":  # which reuses no memory
        before, after = (each.image.footprint(target).arena_bytes for each in (faulty, repaired))
        costs.append(f"{after - before:+,} bytes of arena")
    if on_cpu := len(repaired.refused) - len(faulty.refused):
        costs.append(f"{on_cpu:+} on the CPU")
    return f"Against Vela's faulty build, the repairs cost: {', '.join(costs)}."
