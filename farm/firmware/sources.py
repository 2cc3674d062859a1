"""An artifact as C sources. Users' names appear only in string literals and in cleaned identifiers."""

import re

from farm.firmware.ports import Route, routes
from farm.firmware.resolver import RESOLVER_METHODS
from farm.spec.errors import UsageError
from farm.spec.export import Exported, FirmwareBuild
from farm.spec.sharing import CACHE_LINE, Tenant, shared_arena_bytes, whole_lines
from farm.templating import environment

_BYTES_PER_LINE = 16


def identifier(name: str) -> str:
    cleaned = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:100]
    return cleaned if cleaned[:1].isalpha() else f"model_{cleaned}".rstrip("_")


def arena_size(build: FirmwareBuild, exported: Exported) -> int:
    return shared_arena_bytes([tenant(build, exported)])


def tenant(build: FirmwareBuild, exported: Exported) -> Tenant:
    return Tenant(
        _tensors_size(build), exported.unplanned_bytes, max(build.reserve_bytes, exported.runtime_bytes)
    )


def fast_scratch_size(build: FirmwareBuild) -> int:
    return whole_lines(build.fast_scratch_bytes)


def warnings(build: FirmwareBuild, exported: Exported) -> tuple[str, ...]:
    """What the firmware's author must do beyond compiling the sources."""
    notes = [
        f"TensorFlow Lite Micro has no kernel for {operator}: the firmware must register its own."
        for operator in missing_kernels(exported)
    ]
    if settings := [f"{route.setting}={route.value}" for route in _routes(build) if route.default_is_wrong]:
        notes.append(f"The Ethos-U driver's default ports do not suit this build: set {', '.join(settings)}.")
    if exported.resident_bytes:
        notes.append("Weights stay in the arena: the firmware must leave it alone between inferences.")
    notes += [
        f"The self-test lets output {index} be off by {tensor.tolerance:.3g}, for the CPU's rounding."
        for index, tensor in enumerate(exported.outputs)
        if tensor.tolerance
    ]
    return tuple(notes)


def missing_kernels(exported: Exported) -> list[str]:
    return [operator for operator in exported.operators if operator not in RESOLVER_METHODS]


def c_sources(
    build: FirmwareBuild, exported: Exported, artifact: bytes, prefix: str, header: str
) -> tuple[str, str]:
    """The header, which is to be saved under the name `header`, and the source file."""
    if re.search(r'["\\\x00-\x1f]', header):
        raise UsageError(f"A C file cannot include a header called {header!r}. Choose another name.")
    templates = environment("farm.firmware")
    templates.filters |= {"literal": _literal, "bytes": _byte_lines}
    _, family, macs = build.target.accelerator.split("-")
    context = {
        "p": prefix,
        "P": prefix.upper(),
        "header": header,
        "build": build,
        "exported": exported,
        "artifact": artifact,
        "alignment": CACHE_LINE,
        "family": family.upper(),
        "macs": int(macs),
        "routes": _routes(build),
        "arena_route": next(route for route in _routes(build) if route.contents == "arena"),
        "tensors_size": _tensors_size(build),
        "arena_size": arena_size(build, exported),
        "fast_scratch_size": fast_scratch_size(build),
        "methods": [RESOLVER_METHODS[name] for name in exported.operators if name in RESOLVER_METHODS],
        "missing": missing_kernels(exported),
        "self_test": any(tensor.values is not None for tensor in exported.outputs),
    }
    return templates.get_template("model.h").render(context), templates.get_template("model.c").render(
        context
    )


def _tensors_size(build: FirmwareBuild) -> int:
    """The runtime also plans the fast scratch tensor into the arena; the driver then redirects it."""
    return max(build.arena_bytes, build.fast_scratch_bytes)


def _routes(build: FirmwareBuild) -> list[Route]:
    return routes(build.target, bool(build.fast_scratch_bytes))


def _literal(text: str) -> str:
    """The text as a C string. Octal escapes keep out quotes, trigraphs and comment marks."""
    plain = re.sub(rb"[^\w .,:;()+=-]", lambda byte: b"\\%03o" % byte[0][0], text.encode(errors="replace"))
    return f'"{plain.decode()}"'


def _byte_lines(data: bytes) -> str:
    lines = (data[start : start + _BYTES_PER_LINE].hex(",") for start in range(0, len(data), _BYTES_PER_LINE))
    return "\n".join(f"    0x{line.replace(',', ', 0x')}," for line in lines) or "    0"
