"""One C header for models that were tuned together: their shared arena, resolver and interpreters."""

from collections.abc import Sequence
from typing import NamedTuple

from farm.firmware.resolver import RESOLVER_METHODS
from farm.firmware.sources import identifier, tenant
from farm.spec.export import Exported, FirmwareBuild
from farm.spec.sharing import CACHE_LINE, shared_arena_bytes, whole_lines
from farm.templating import environment


class ExportedModel(NamedTuple):
    prefix: str
    header: str
    build: FirmwareBuild
    exported: Exported


class GroupHeader(NamedTuple):
    name: str
    text: str
    arena_size: int
    fast_scratch_size: int
    operators: tuple[str, ...]


def group_header(models: Sequence[ExportedModel]) -> GroupHeader:
    prefix = identifier("_".join(each.prefix for each in models)) + "_together"
    operators = tuple(sorted({name for each in models for name in each.exported.operators}))
    arena = shared_arena_bytes([tenant(each.build, each.exported) for each in models])
    cache = whole_lines(max(each.build.fast_scratch_bytes for each in models))
    text = (
        environment("farm.firmware")
        .get_template("together.h")
        .render(
            p=prefix,
            P=prefix.upper(),
            models=models,
            alignment=CACHE_LINE,
            arena_size=arena,
            fast_scratch_size=cache,
            operators=operators,
            methods=[RESOLVER_METHODS[name] for name in operators if name in RESOLVER_METHODS],
            kernels=RESOLVER_METHODS,
        )
    )
    return GroupHeader(f"{prefix}.h", text, arena, cache, operators)
