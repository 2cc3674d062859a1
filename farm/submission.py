"""What a client submits: requests, which have the names that their jobs lack."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from farm.spec.errors import UsageError
from farm.spec.file_kinds import seems_compiled
from farm.spec.jobs import Call, sha256
from farm.spec.options import BuildOptions, TuneOptions
from farm.spec.request import Model, VerifyInputs
from farm.spec.target import Target
from farm.spec.verdict import VerifyOptions
from farm.targets import NamedTarget

MOST_TOGETHER = 8  # the combinations of their builds grow quickly


class Request(Struct, frozen=True):
    """One model for one target."""

    kind: str  # "build" takes BuildOptions, and "tune" TuneOptions
    model: Model
    target_name: str
    target: Target | None  # only a kind that does not compile may go without
    options: Struct
    blobs: tuple[bytes, ...] = ()  # further inputs, which the options name by their SHA-256
    held: tuple[str, ...] = ()  # inputs too large to keep in memory, which are in the store already

    @property
    def inputs(self) -> dict[str, bytes]:
        """The blobs that the request's job needs, by SHA-256."""
        if self.model.error:
            return {}
        return {self.model.sha256: self.model.data} | {sha256(data): data for data in self.blobs}

    @property
    def needs_device(self) -> bool:
        return self.kind == "measure" or getattr(self.options, "measure", False)

    @property
    def call(self) -> Call:
        args = {"model": self.model.sha256, "target": self.target, "options": self.options}
        return Call(self.kind, args, cost=len(self.model.data))


def build_request(model: Model, target: NamedTarget, options: BuildOptions | TuneOptions) -> Request:
    """A build or a tune, as the options say. A board's SRAM is its default limit."""
    kind = "tune" if isinstance(options, TuneOptions) else "build"
    limited = replace(options, limits=target.limits(options.limits))
    if (
        isinstance(limited, TuneOptions)
        and limited.limits.sram != options.limits.sram
        and seems_compiled(model.data)
    ):
        limited = replace(limited, sram_is_default=True)
    return Request(kind, model, target.name, target.target, limited)


def in_groups(asked: Sequence[Request]) -> list[Request]:
    """The same tunes, with the models of each target as one group. They must have the same options."""
    groups = defaultdict(list)
    for request in asked:
        groups[request.target_name].append(request.model)
    return [_in_group(request, groups[request.target_name]) for request in asked]


def _in_group(request: Request, models: Sequence[Model]) -> Request:
    options = request.options
    assert isinstance(options, TuneOptions)
    if not 2 <= len(models) <= MOST_TOGETHER:
        raise UsageError(
            f"A group is 2 to {MOST_TOGETHER} models for one target, and this has {len(models)}."
        )
    if options.measure:
        raise UsageError("A device runs one model at a time. Tune the group, then use: farm measure ID --run")
    if options.limits.cycles is not None or options.limits.latency is not None:
        raise UsageError("A group's limits are on SRAM and flash. It takes none on time.")
    if unread := next((each for each in models if each.error), None):
        error = request.model.error or f"It is tuned together with {unread.name}. {unread.error}"
        return replace(request, model=Model(request.model.name, b"", error))
    blobs = {each.sha256: each.data for each in models}
    if len(blobs) < len(models):
        raise UsageError("Two models of the group are the same file. Name each once.")
    grouped = replace(options, together=tuple(sorted(blobs)), sram_is_default=False)
    return replace(request, options=grouped, blobs=tuple(blobs.values()))


def verify_request(
    file: Model,
    source: Model,
    options: VerifyOptions,
    samples: Sequence[Model] = (),
    more_graphs: Sequence[Model] = (),
) -> Request:
    named = tuple((each.name, each.sha256) for each in samples)
    inputs = VerifyInputs(file.sha256, named, options, tuple(each.sha256 for each in more_graphs))
    blobs = tuple(each.data for each in (file, *samples, *more_graphs))
    return Request("verify", source, options.accelerator or "", None, inputs, blobs)
