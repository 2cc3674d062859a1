"""Name the target that a compiled file was made for."""

from msgspec import Struct

from farm.spec.errors import ModelError
from farm.spec.target import OwnTarget
from workers.jobs.context import Job
from workers.npu.errors import NpuError
from workers.pipeline.formats.images import is_compiled, read_image
from workers.pipeline.tune.compiled import own_target


class IdentifyArgs(Struct, frozen=True):
    model: str


def run(job: Job, args: IdentifyArgs) -> OwnTarget | None:
    """None for a source model."""
    file = job.blob(args.model)
    try:
        return own_target(read_image(file)) if is_compiled(file) else None
    except NpuError as error:
        raise ModelError(f"The compiled file's command stream cannot be read: {error}.") from None
