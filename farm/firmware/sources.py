"""An artifact as C sources. Users' names appear only in string literals and in cleaned identifiers."""

import re

from farm.firmware.resolver import RESOLVER_METHODS
from farm.spec.errors import UsageError
from farm.spec.export import Exported
from farm.spec.records import Detail
from farm.templating import environment

ALIGNMENT = 16  # the NPU's driver refuses base addresses that are not multiples of this
_BYTES_PER_LINE = 16


def identifier(name: str) -> str:
    cleaned = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:100]
    return cleaned if cleaned[:1].isalpha() else f"model_{cleaned}".rstrip("_")


def arena_size(detail: Detail, exported: Exported) -> int:
    """The runtime also plans the fast scratch tensor into the arena; the driver then redirects it."""
    entry = detail.entry
    tensors = max(entry.arena_bytes or 0, entry.fast_scratch_bytes or 0)
    return _aligned(tensors + max(entry.reserve_bytes or 0, exported.runtime_bytes))


def fast_scratch_size(detail: Detail) -> int:
    return _aligned(detail.entry.fast_scratch_bytes or 0)


def warnings(exported: Exported) -> tuple[str, ...]:
    return tuple(
        f"TensorFlow Lite Micro has no kernel for {operator}: the firmware must register its own."
        for operator in missing_kernels(exported)
    )


def missing_kernels(exported: Exported) -> list[str]:
    return [operator for operator in exported.operators if operator not in RESOLVER_METHODS]


def c_sources(
    detail: Detail, exported: Exported, artifact: bytes, prefix: str, header: str
) -> tuple[str, str]:
    """The header, which is to be saved under the name `header`, and the source file."""
    if re.search(r'["\\\x00-\x1f]', header):
        raise UsageError(f"A C file cannot include a header called {header!r}. Choose another name.")
    templates = environment("farm.firmware")
    templates.filters |= {"literal": _literal, "bytes": _byte_lines}
    _, family, macs = detail.target.accelerator.split("-")
    context = {
        "p": prefix,
        "P": prefix.upper(),
        "header": header,
        "entry": detail.entry,
        "detail": detail,
        "exported": exported,
        "artifact": artifact,
        "alignment": ALIGNMENT,
        "family": family.upper(),
        "macs": int(macs),
        "arena_size": arena_size(detail, exported),
        "fast_scratch_size": fast_scratch_size(detail),
        "methods": [RESOLVER_METHODS[name] for name in exported.operators if name in RESOLVER_METHODS],
        "missing": missing_kernels(exported),
        "self_test": any(tensor.values is not None for tensor in exported.outputs),
    }
    return templates.get_template("model.h").render(context), templates.get_template("model.c").render(
        context
    )


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _literal(text: str) -> str:
    """Octal escapes end after three digits, and keep out quotes, trigraphs and comment marks."""
    plain = re.sub(rb"[^\w .,:;()+=-]", lambda byte: b"\\%03o" % byte[0][0], text.encode(errors="replace"))
    return f'"{plain.decode()}"'


def _byte_lines(data: bytes) -> str:
    lines = (data[start : start + _BYTES_PER_LINE].hex(",") for start in range(0, len(data), _BYTES_PER_LINE))
    return "\n".join(f"    0x{line.replace(',', ', 0x')}," for line in lines) or "    0"
