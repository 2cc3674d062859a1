"""Whole tunes, through the store and the local pool."""

from pathlib import Path

import pytest
from sqlalchemy import select, update

from examples.builder import ModelBuilder
from examples.models import autoencoder, keyword_spotter, resnet
from farm import Farm
from farm.spec.request import Model
from farm.store.schema import open_store
from farm.store.tables import block_configs
from tests.support.checks import overwrites_input
from tests.support.zoo import ZOO, needs_zoo
from workers.pipeline.formats.images import read_image

U55 = "ethos-u55-128"


@pytest.fixture
def tune(tmp_path):
    with Farm(concurrency=2) as farm:

        def tune(model, target=U55, **options):
            source = model if isinstance(model, Path) else Model("model", model)
            (result,) = farm.tune(source, target, output=tmp_path / "output", **options)
            return result

        yield tune


def passes(result):
    return result.status == "ok" and result.checks.hazards.result == result.checks.schedule.result == "pass"


def test_the_stored_records_decide_the_blocks_in_the_stream(tune, tmp_path):
    def blocks(result):
        assert passes(result)
        assert result.scheduled_by == "farm"
        return {tuple(kernel.block) for kernel in read_image(Path(result.path).read_bytes()).kernels}

    assert len(blocks(tune(keyword_spotter(), sram="12KiB"))) > 3
    store = open_store(f"sqlite:///{tmp_path}/farm.db")
    with store.write() as db:
        assert db.execute(select(block_configs)).first()
        db.execute(update(block_configs).values(record=b"[[1, 6, 16]]"))
    store.close()
    retrained = tune(keyword_spotter(seed=1), sram="12KiB")
    assert retrained.block_configs_computed == 0
    assert blocks(retrained) == {(1, 6, 16)}


def test_no_fit_names_the_smallest_size_which_then_fits(tune):
    refused = tune(resnet(), sram="8KiB", reserve=0)
    smallest = tune(resnet(), goal="sram")
    assert (refused.status, refused.path) == ("no_fit", None)
    assert f"the smallest needs {smallest.sram_bytes:,} bytes" in refused.error
    assert "The peak is set by layer" in refused.error
    assert passes(tune(resnet(), sram=smallest.sram_bytes, reserve=0))


def test_the_front_holds_our_trade_offs_and_velas_points(tune):
    result = tune(resnet(), sram="28KiB")
    ours = [point for point in result.front if point.scheduled_by == "farm"]
    assert len(ours) > 5
    assert [point.cycles for point in ours] == sorted((point.cycles for point in ours), reverse=True)
    assert {"--optimise Size", "--optimise Performance"} <= {point.label for point in result.front}


def test_the_scheduler_option_allows_only_velas_streams(tune):
    result = tune(resnet(), scheduler="vela", sram="48KiB")
    assert passes(result)
    assert {point.scheduled_by for point in result.front} == {result.scheduled_by} == {"vela"}
    assert tune(resnet(), scheduler="vela", sram="24KiB").status == "no_fit"


def test_a_flash_limit_is_met_with_a_shorter_stream(tune):
    free = tune(resnet(), goal="sram")
    limited = tune(resnet(), goal="sram", flash=free.flash_bytes - 8000)
    assert passes(limited)
    assert limited.flash_bytes <= free.flash_bytes - 8000
    assert limited.scheduled_by == "farm"


def test_u85_is_rescheduled_and_velas_size_build_competes_without_chains(tune):
    result = tune(resnet(), "alif-e8", goal="sram", verify=True)
    assert passes(result)
    assert result.checks.reference.result == "pass"
    assert (result.scheduled_by, result.cycles_by) == ("farm", "stream")
    theirs = {point.label: point.sram_bytes for point in result.front if point.scheduled_by == "vela"}
    assert 2 * result.sram_bytes < theirs["--optimise Size without Grouping"] < theirs["--optimise Size"]


def test_on_u85_velas_other_options_are_tried_before_its_schedule_is_kept(tune):
    net = ModelBuilder(0)
    result = tune(net.build(net.unary("ABS", net.input((1, 64, 64, 16)))), "alif-e8", goal="sram")
    assert result.scheduled_by == "vela"
    assert "--optimise Performance without ReuseIFM" in {point.label for point in result.front}


@pytest.mark.parametrize("options", [{}, {"scheduler": "vela"}, {"target": "ethos-u85-256"}], ids=str)
def test_the_result_says_whether_the_input_survives(tune, options):
    for keep_input in (False, True):
        result = tune(autoencoder(), goal="sram", keep_input=keep_input, **options)
        assert passes(result)
        assert result.input_overwritten == overwrites_input(Path(result.path).read_bytes()) != keep_input


@needs_zoo
def test_a_recurrent_model_keeps_its_weights_in_sram(tune):
    result = tune(ZOO / "tflm_micro_speech_lstm.tflite", sram="256KiB")
    assert passes(result)
    assert 2 * result.cycles < min(point.cycles for point in result.front if point.scheduled_by == "vela")
