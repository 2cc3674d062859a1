"""Tunes of files that are already compiled, through the store and the local pool."""

from pathlib import Path

import pytest
from sqlalchemy import update

from examples.models import resnet
from farm import Farm
from farm.spec.errors import UsageError
from farm.spec.options import VelaOptions
from farm.spec.request import Model
from farm.store.tables import artifacts
from farm.targets import builtin_target
from tests.support.builds import SIZE, example, stock
from tests.support.checks import overwrites_input, verify
from workers.pipeline.formats.images import read_image

U55 = "ethos-u55-128"


@pytest.fixture
def farm():
    with Farm(concurrency=2) as farm:
        yield farm


def tuned(farm, file, target=None, **options):
    (result,) = farm.tune(Model("vendor", file), target, **options)
    return result


@pytest.mark.parametrize("target", [U55, "ethos-u85-256"])
def test_the_target_comes_from_the_file_and_no_memory_grows(farm, target, tmp_path):
    file = stock("resnet", target, SIZE)
    result = tuned(farm, file, output=tmp_path / "out")
    before = read_image(file).footprint(builtin_target(target))
    assert (result.target, result.scheduled_by) == (target, "farm")
    assert result.arena_bytes <= before.arena_bytes
    assert result.fast_scratch_bytes <= before.fast_scratch_bytes
    assert (result.checks.schedule.result, result.checks.reference.result) == ("pass", "skipped")
    assert any("not compared with a source model" in note for note in result.notes)
    assert verify(Path(result.path).read_bytes(), example("resnet")).passed


def test_only_a_limit_that_the_user_gives_allows_more_memory(farm):
    file = stock("resnet", "ethos-u55-256", SIZE)
    before = read_image(file).footprint(builtin_target("ethos-u55-256")).sram_bytes
    assert tuned(farm, file, "alif-e7-hp").sram_bytes <= before < tuned(farm, file, sram="1MiB").sram_bytes


def test_an_input_that_the_original_leaves_intact_stays_so(farm, tmp_path):
    file = stock("resnet", U55, VelaOptions(tensor_allocator="LinearAlloc"))
    result = tuned(farm, file, goal="sram", output=tmp_path / "out")
    assert not overwrites_input(file)
    assert result.scheduled_by == "farm"
    assert not overwrites_input(Path(result.path).read_bytes())


def test_a_target_must_agree_with_the_file(farm):
    assert "compiled for ethos-u55-128" in tuned(farm, stock("resnet"), "ethos-u55-256").error
    assert "memory mode" in tuned(farm, stock("resnet", "ethos-u65-256"), "ethos-u65-256+shared_sram").error
    with pytest.raises(UsageError, match="Name a target"):
        tuned(farm, example("resnet"))


def test_a_later_check_compares_with_the_original_and_never_passes(farm, tmp_path):
    result = tuned(farm, stock("resnet"), goal="sram")
    with farm.store.write() as db:
        db.execute(update(artifacts).values(checked=False))
    again = tuned(farm, stock("resnet"), goal="sram", output=tmp_path / "out")
    assert again.path
    assert again.checks.reference.result == farm.verify(result.artifact).reference.result == "skipped"
    (tmp_path / "other.tflite").write_bytes(stock(resnet(seed=1)))
    assert farm.verify(again.path, tmp_path / "other.tflite").failed
