"""Repair a model, ask Regor what it refuses, and rewrite that."""

from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.graph.write import write_model
from workers.pipeline.legalize.draft import Draft
from workers.pipeline.legalize.int_io import use_integer_edges
from workers.pipeline.legalize.repairs import drop_false_signatures, drop_stale_plan
from workers.pipeline.partition.trial import Trial


def legalize(
    draft: Draft, file: bytes, target: Target, vela: VelaOptions, int_io: bool
) -> tuple[Draft, Trial]:
    drop_stale_plan(draft)
    drop_false_signatures(draft)
    if int_io:
        use_integer_edges(draft)
    return draft, Trial(draft.model, write_model(draft.model) if draft.notes else file, target, vela)
