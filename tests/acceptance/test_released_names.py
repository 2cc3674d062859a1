"""The Python names that the manual of release 0.1.0 gave to users, which later releases keep."""

import inspect
from pkgutil import resolve_name

import pytest

from farm import Farm
from farm.spec.errors import FarmError, ModelError, UnavailableError, UsageError
from farm.spec.options import VelaOptions
from farm.spec.request import Model
from tests.support.sweeps import small_model

# Positional parameters, then after the star those that go by name.
METHODS = {
    "__init__": "db broker * on_progress",
    "build": "models targets * sram flash reserve vela int_io verify output detach",
    "tune": "models targets * sram flash reserve goal scheduler keep_input int_io verify output detach",
    "check": "model target * vela int_io",
    "verify": "file model * target inputs random_inputs seed",
    "wait": "batch * output",
    "retry": "batch * output detach",
    "cancel": "batch *",
    "batches": "limit *",
    "jobs": "batch *",
    "logs": "batch job *",
    "workers": "*",
    "gc": "* older_than max_size keep_runs dry_run",
    "pin": "artifact * pinned",
    "upgrade": "*",
    "sweep": "manifest * output detach",
    "schedule_add": "manifest *",
    "schedule_list": "*",
    "schedule_remove": "name *",
    "diff": "old new * threshold target",
    "artifacts": "reference * model target fits best sort limit",
    "show": "reference * model target",
    "layers": "reference * model target worst",
    "sql": "query *",
    "measure": "measurements *",
    "report": "reference * model target threshold output",
    "get": "reference * model target format self_test output",
    "targets": "*",
}
RESULT_FIELDS = """
    model target status error cause cached artifact path cycles cycles_by arena_bytes fast_scratch_bytes
    sram_bytes reserve_bytes flash_bytes npu_ops cpu_ops scheduled_by checks input_overwritten notes front
    block_configs_reused block_configs_computed batch job
"""


def lacks(value, names):
    return [name for name in names.split() if not hasattr(value, name)]


@pytest.mark.parametrize("method", METHODS)
def test_a_method_takes_the_arguments_that_it_took(method):
    positional, named = map(str.split, METHODS[method].split("*"))
    bound = inspect.signature(getattr(Farm, method)).bind(
        "self", *positional, **{name: name for name in named}
    )
    assert all(name == value for name, value in bound.arguments.items())


def test_the_documented_values_go_in_and_come_out(tmp_path):
    assert all(issubclass(error, FarmError) for error in (UsageError, UnavailableError, ModelError))
    target = resolve_name("farm.targets.vela_target")("ethos-u55-64")
    (tmp_path / "net.tflite").write_bytes(small_model())
    with Farm() as farm:
        [result] = farm.build(Model("net", small_model()), target, vela=VelaOptions(optimise="Size"))
        assert (result.status, lacks(result, RESULT_FIELDS)) == ("ok", [])
        assert not lacks(result.checks, "hazards schedule reference")
        assert not lacks(result.checks.hazards, "result reason")
        assert not lacks(farm.verify(result.artifact), "passed failed hazards reference")
        assert not lacks(
            farm.check(tmp_path / "net.tflite", target), "placements segments npu_ops cpu_ops notes"
        )
