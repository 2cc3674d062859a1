"""The one job that holds a device: fill a folder, call the runner, and believe only what can be checked."""

import tempfile
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from farm.firmware import sources
from farm.spec import device as protocol
from farm.spec.device import DeviceRun, RunArgs, RunRequest, RunResult
from farm.spec.errors import DeviceError
from farm.spec.export import Exported, FirmwareBuild, IoTensor
from farm.spec.file_kinds import kind_of
from farm.spec.target import Target
from workers.jobs.context import Job

_MAX_RESULT_BYTES = 1 << 16
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 1e-5, 1e-6  # of a float, as in the C export's self-test


def run(job: Job, args: RunArgs) -> DeviceRun:
    assert job.runner, "only a worker with a device takes this job"
    exported = msgspec.msgpack.decode(job.blob(args.exported), type=Exported)
    with tempfile.TemporaryDirectory(prefix="farm-run-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        _fill_folder(folder, job.blob(args.subject.build.artifact), args.subject.build, exported)
        job.runner.call(folder)
        try:
            result = _read_result(folder, uses_npu="ethos-u" in exported.operators)
            difference = _difference(_read_outputs(folder, exported), exported, result)
        except (DeviceError, OSError) as error:
            raise DeviceError(f"The runner {job.runner.name} claims to have run the model. {error}") from None
    job.products.runs.append(DeviceRun(args.subject, result, difference))
    return job.products.runs[-1]


def _fill_folder(folder: Path, file: bytes, build: FirmwareBuild, exported: Exported) -> None:
    """`exported` has a self-test, whose inputs these are."""
    contents = {
        protocol.INPUT_FILE.format(index): each.values or b"" for index, each in enumerate(exported.inputs)
    }
    if kind_of(file) == "pte":
        contents[protocol.PTE_FILE], arena = file, build.arena_bytes
    else:
        contents[protocol.TFLITE_FILE], arena = file, sources.arena_size(build, exported)
        names = f"{protocol.C_PREFIX}_model.h", f"{protocol.C_PREFIX}_model.c"
        texts = sources.c_sources(build, exported, file, protocol.C_PREFIX, names[0])
        contents |= zip(names, map(str.encode, texts), strict=True)
    memories = arena, sources.fast_scratch_size(build), exported.resource_variables
    request = RunRequest(build.target.accelerator, _memory_mode(build.target), *memories)
    contents[protocol.REQUEST_FILE] = msgspec.json.encode(request)
    for name, data in contents.items():
        (folder / name).write_bytes(data)


def _memory_mode(target: Target) -> str:
    if target.has_dedicated_cache:
        return "Dedicated_Sram"
    return "Sram_Only" if target.is_sram(target.const_port) else "Shared_Sram"


def _read_result(folder: Path, uses_npu: bool) -> RunResult:
    path = folder / protocol.RESULT_FILE
    if not path.is_file() or path.stat().st_size > _MAX_RESULT_BYTES:
        raise DeviceError(f"It wrote no {path.name} of at most {_MAX_RESULT_BYTES >> 10} KiB.")
    try:
        result = msgspec.json.decode(path.read_text("utf-8-sig", "replace"), type=RunResult)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DeviceError(f"Its {path.name} is wrong: {error}.") from None
    if result.source == "emulator" or not uses_npu:
        return replace(result, npu_cycles=None)
    if not result.npu_cycles:
        raise DeviceError(f"Its {path.name} has no npu_cycles above 0. Is the NPU's counter running?")
    return result


def _read_outputs(folder: Path, exported: Exported) -> list[bytes]:
    paths = [folder / protocol.OUTPUT_FILE.format(index) for index in range(len(exported.outputs))]
    for path, tensor in zip(paths, exported.outputs, strict=True):
        if not path.is_file():
            raise DeviceError(f"It wrote no {path.name}.")
        if (size := path.stat().st_size) != tensor.size:
            raise DeviceError(f"Its {path.name} has {size:,} bytes, and that output has {tensor.size:,}.")
    return [path.read_bytes() for path in paths]


def _difference(outputs: list[bytes], exported: Exported, result: RunResult) -> str | None:
    for index, (output, tensor) in enumerate(zip(outputs, exported.outputs, strict=True)):
        if wrong := _wrong_values(output, tensor):
            count = tensor.size // tensor.width
            return f"output {index} differs from the simulator's in {wrong:,} of {count:,} values"
    return "the firmware's self-test failed" if result.self_test is False else None


def _wrong_values(output: bytes, tensor: IoTensor) -> int:
    actual, expected = (np.frombuffer(data, tensor.dtype) for data in (output, tensor.values or b""))
    right = actual == expected
    if actual.dtype.kind == "f":
        allowed = tensor.tolerance + _ABSOLUTE_ERROR
        right |= np.isclose(actual, expected, _RELATIVE_ERROR, allowed, equal_nan=True)
    elif tensor.tolerance:
        right |= np.abs(actual.astype(np.float64) - expected) <= tensor.tolerance
    return int(np.count_nonzero(~right))
