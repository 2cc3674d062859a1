"""Runs Regor, Vela's compiler core, for a target and a set of options.

`ethosu.vela.vela` is never imported: it costs 0.3 s, and only builds the two texts that are built here.
"""

from dataclasses import dataclass

from farm.spec.errors import ModelError
from farm.spec.file_kinds import kind_of
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from workers.pipeline.vela.native import Rows, compile_model
from workers.sandbox import CrashError, sandboxed

_MEMORY_FIELDS = (
    "clock_scale",
    "burst_length",
    "read_latency",
    "write_latency",
    "max_reads",
    "max_writes",
    "ports_used",
)


class RegorError(ModelError):
    """Regor gave up on the model."""


@dataclass(frozen=True)
class RegorOutput:
    file: bytes
    cycles: int
    log: str
    tables: dict[str, Rows]  # of the debug database, with the columns that `_columns` names


def run_regor(model: bytes, target: Target, options: VelaOptions) -> RegorOutput:
    """Compile as the `vela` command would, a TOSA graph to the raw format. A damaged model can hang it."""
    architecture, is_tosa = "Ethos" + target.family.upper(), kind_of(model) == "tosa"
    texts = _system_config(target), _compiler_options(target, options, "Raw" if is_tosa else "TFLite")
    try:
        return RegorOutput(*sandboxed(compile_model, architecture, model, is_tosa, *texts, _columns(target)))
    except CrashError as error:
        raise RegorError(
            f"Vela crashed on this model ({error}). The file may be damaged: export it again."
        ) from None
    except (RuntimeError, ValueError, IndexError, OverflowError) as error:
        cause = " ".join(str(error).removeprefix("Compilation failed: ").replace("\0", "").split())
        raise RegorError(f"Vela cannot compile this model: {cause}") from None


def reported_memories(target: Target) -> list[str]:
    """The memories whose access cycles end each row of the table "perf"."""
    return list(dict.fromkeys(target.ports[port].kind for port in (target.cache_port, target.const_port)))


def _columns(target: Target) -> dict[str, tuple[str, ...]]:
    accesses = (f"{kind}_ac" for kind in reported_memories(target))
    return {
        "source": ("id", "ext_key"),
        "optimised": ("id", "source_id", "operator"),
        "cmdstream": ("id", "id"),
        "queue": ("cmdstream_id", "offset", "optimised_id"),
        "tensors": ("start_address", "end_address", "memory", "format", "name"),
        "perf": ("id", "source_id", "op_cycles", "mac_count", "staging_usage", "npu_cycles", *accesses),
        "perf_debug": ("id", "cascade"),
        "perf_debug_main": ("id", "mac_cycles", "ao_cycles", "ofm_block_h", "ofm_block_w", "ofm_block_c"),
    }


def cache_limit(target: Target, options: VelaOptions) -> int:
    """The size that Regor is asked to keep its SRAM within."""
    if options.arena_cache_size is not None:
        return options.arena_cache_size
    return target.address_space if target.cache_size is None else target.cache_size


def _system_config(target: Target) -> str:
    # Regor takes the width of the bus from how this name starts, whatever the accelerator.
    name = f"Ethos_{target.family.upper()}_Farm"
    cores = 2 if target.accelerator == "ethos-u65-512" else 1
    lines = [
        "[architecture]",
        f"macs={int(target.accelerator.rpartition('-')[2]) // cores}",
        f"cores={cores}",
        "[vela]",
        f"system_config_name={name}",
        "memory_mode_name=Farm",
        f"[System_Config.{name}]",
    ]
    for port, memory in enumerate(target.ports):
        lines.append(f"axi{port}_port={memory.kind}")
        lines += [f"{memory.kind}_{field}={getattr(memory, field)}" for field in _MEMORY_FIELDS]
    lines += [
        "[Memory_Mode.Farm]",
        f"const_mem_area=Axi{target.const_port}",
        f"arena_mem_area=Axi{target.arena_port}",
        f"cache_mem_area=Axi{target.cache_port}",
    ]
    return "\n".join(lines) + "\n"


def _compiler_options(target: Target, options: VelaOptions, output_format: str) -> str:
    lines = [
        "[compiler]",
        "enable_db=true",
        f"output_format={output_format}",
        f"cop_format={options.cop_format}",
        "[scheduler]",
        f"optimize={options.optimise}",
        f"arena_size_limit={cache_limit(target, options)}",
        f"disable_feature={'|'.join(options.disabled_features)}",
        f"separate_io_regions={str(options.separate_io_regions).lower()}",
        f"cpu_tensor_alignment={options.cpu_tensor_alignment}",
        f"tensor_allocator={options.tensor_allocator}",
        "[graph]",
        f"softmax_int16_neg_exp_range={options.softmax_int16_neg_exp_range}",
    ]
    if options.ignore_ops:
        # Regor's own spelling of this one operator differs from TFLite's.
        lines.append("ignore_ops=" + ",".join(options.ignore_ops).upper().replace("ARG_MAX", "ARGMAX"))
    return "\n".join(lines) + "\n"
