"""What a check says when a file cannot be decoded or run."""

from farm.spec.build import Check
from farm.spec.errors import ModelError
from workers.npu.errors import NotModelledError, NpuError

NOT_MODELLED = "uses what the simulator does not model"


def check_from_error(error: NpuError | ModelError) -> Check:
    if isinstance(error, ModelError):
        return Check("fail", str(error))
    place = "A command stream" if error.kernel is None else f"Kernel {error.kernel}"
    if isinstance(error, NotModelledError):
        return Check("skipped", f"{place} {NOT_MODELLED}: {error}.")
    return Check("fail", f"{place} is corrupt: {error}.")
