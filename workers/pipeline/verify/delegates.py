"""Check a compiled file against TOSA graphs: one for each of its streams, in any order."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from farm.spec.build import Check
from farm.spec.errors import UsageError
from farm.spec.verdict import Verdict, VerifyOptions
from workers.pipeline.execute.tosa import require_reference
from workers.pipeline.formats.tosa.read import TosaGraph
from workers.pipeline.graph.model import Operator, Subgraph
from workers.pipeline.image import Image
from workers.pipeline.verify.hazards import check_hazards
from workers.pipeline.verify.tosa import Samples, compare, has_interface


def verify_against_tosa(
    image: Image,
    graphs: Sequence[TosaGraph],
    accelerator: str | None,
    options: VerifyOptions | None = None,
    samples: Samples = (),
) -> Verdict:
    """A stream fails if it equals no graph, though one with its interface is left.

    With `options` it is the thorough check.
    """
    require_reference()
    if samples and len(image.streams) > 1:
        raise UsageError("Sample inputs need a file with one delegate, and this one has several.")
    hazards = check_hazards(image, accelerator)
    results: list[dict[TosaGraph, Verdict]] = []
    for operator in image.streams:
        stream = _alone(image, operator)
        results.append({})
        for graph in (each for each in graphs if has_interface(stream, each.graph)):
            results[-1][graph] = compare(stream, graph, hazards, options, samples)
            if results[-1][graph].reference.result == "pass":
                break
    if not any(results):
        reason = "The file was not compiled from this model: the sizes of their inputs or outputs differ."
        return Verdict(hazards, Check("fail", reason))
    taken = {graph for tried in results for graph, each in tried.items() if each.reference.result == "pass"}
    verdicts = [_best(tried, taken, hazards) for tried in results]
    return verdicts[0] if len(verdicts) == 1 else _together(verdicts)


def _best(tried: dict[TosaGraph, Verdict], taken: set[TosaGraph], hazards: Check) -> Verdict:
    """Of several wrong graphs, the stream's own is the one that it follows furthest."""
    left = [each for graph, each in tried.items() if each.reference.result == "pass" or graph not in taken]
    missing = Check("skipped", "No graph was given for it. Name a folder that holds a .tosa file for each.")
    return max(
        left,
        key=lambda each: (each.reference.result == "pass", each.layers_compared),
        default=Verdict(hazards, missing),
    )


def _together(verdicts: list[Verdict]) -> Verdict:
    worst = min(verdicts, key=lambda each: ("fail", "skipped", "pass").index(each.reference.result))
    reason = " ".join(f"Delegate {number}: {each.reference.reason}" for number, each in enumerate(verdicts))
    return msgspec.structs.replace(
        worst,
        reference=Check(worst.reference.result, reason),
        layers=sum(each.layers for each in verdicts),
        layers_compared=sum(each.layers_compared for each in verdicts),
    )


def _alone(image: Image, operator: Operator) -> Image:
    stream, graph = image.streams[operator], Subgraph(operator.inputs, operator.outputs, [operator])
    graph.tensors = graph.used_tensors()
    offsets = {
        each: image.offsets[each] for each in (*graph.tensors, stream.scratch) if each in image.offsets
    }
    model = replace(image.model, subgraphs=[graph])
    return replace(image, model=model, streams={operator: stream}, offsets=offsets)
