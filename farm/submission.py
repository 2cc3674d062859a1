"""What a client submits: requests, which have the names that their jobs lack."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from farm.spec.file_kinds import seems_compiled
from farm.spec.jobs import Call, sha256
from farm.spec.options import BuildOptions, TuneOptions
from farm.spec.request import Model, VerifyInputs
from farm.spec.target import Target
from farm.spec.verdict import VerifyOptions
from farm.targets import NamedTarget


class Request(Struct, frozen=True):
    """One model for one target."""

    kind: str  # "build" takes BuildOptions, and "tune" TuneOptions
    model: Model
    target_name: str
    target: Target | None  # only a kind that does not compile may go without
    options: Struct
    blobs: tuple[bytes, ...] = ()  # further inputs, which the options name by their SHA-256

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
    if isinstance(limited, TuneOptions) and limited != options and seems_compiled(model.data):
        limited = replace(limited, sram_is_default=True)
    return Request(kind, model, target.name, target.target, limited)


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
