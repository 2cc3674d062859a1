"""Repair a model, ask Regor what it refuses, and rewrite that.

The modules that run kernels are imported only by a model that needs them.
"""

from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.formats.tflite.flow import is_edge_conversion
from workers.pipeline.formats.tflite.graph import Operator
from workers.pipeline.legalize.draft import Draft
from workers.pipeline.legalize.int_io import use_integer_edges
from workers.pipeline.legalize.repairs import (
    copy_constant_outputs,
    drop_false_signatures,
    drop_stale_plan,
    note_unreadable_names,
)
from workers.pipeline.vela.trial import Trial


def legalize(draft: Draft, file: bytes, target: Target, vela: VelaOptions, int_io: bool) -> Trial:
    """Edit the draft, whose bytes are `file`, and return the compile of what it ends as.

    A model that needs no edit reaches Regor byte for byte, and is compiled once.
    """
    drop_stale_plan(draft)
    if any(map(_misstates_size, draft.model.main.operators)):
        from workers.pipeline.legalize.constant_folding import Folding

        if Folding(draft.model.main).apply(draft):
            draft.notes.append("Worked out the shapes that the file leaves open, with the batch size pinned.")
    drop_false_signatures(draft)
    note_unreadable_names(draft)
    copy_constant_outputs(draft, {})
    if int_io:
        use_integer_edges(draft)
    trial = Trial(draft.model, draft.write() if draft.notes or draft.sources else file, target, vela)
    if trial.suspects or not all(is_edge_conversion(each, draft.model.main) for each in trial.refused):
        from workers.pipeline.legalize.improve import Improver

        trial = Improver(draft, trial, target, vela).run()
    return trial


def _misstates_size(operator: Operator) -> bool:
    """With a free batch size, the converter writes 1 for any size that depends on it."""
    if operator.kind != "RESHAPE" or not operator.inputs or not operator.outputs:
        return False
    result = operator.outputs[0]
    return -1 in (result.signature or ()) and operator.inputs[0].size != result.size
