"""The call into Arm's TOSA reference model. It runs in the sandbox, since a bad graph ends its process."""

import os
import tempfile
from typing import Any

_STDERR = 2


def run_graph(graph: bytes, inputs: list[Any]) -> tuple[list[Any], str, str]:
    """The outputs, the graph's status, such as "TOSA_VALID", and the log."""
    import tosa_reference_model

    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), _STDERR)
        outputs, status = tosa_reference_model.run(graph, inputs)
        log.seek(0)
        return outputs, status.name, log.read().decode(errors="replace")
