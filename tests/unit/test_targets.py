import configparser
import subprocess
import sys
from pathlib import Path

import pytest
from ethosu.vela.architecture_features import CONFIG_FILES_PATH, Accelerator, ArchitectureFeatures
from ethosu.vela.errors import VelaError

from farm.spec.errors import UsageError
from farm.spec.options import Limits
from farm.targets import ACCELERATORS, builtin_target, format_size, named_target, parse_size, vela_target

ARM_INI = Path(CONFIG_FILES_PATH, "Arm", "vela.ini")
FAMILY_SECTIONS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
BOARD_INI = """\
[System_Config.Base]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
Sram_burst_length=32
Sram_read_latency=16
Sram_write_latency=16
OffChipFlash_clock_scale=0.5

[System_Config.Board]
inherit=System_Config.Base
OffChipFlash_clock_scale=0.015625
OffChipFlash_burst_length=32
OffChipFlash_read_latency=64
OffChipFlash_write_latency=64

[Memory_Mode.Shared]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
"""


def board(tmp_path, content):
    path = tmp_path / "board.ini"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return vela_target("ethos-u55-64", [path], "Board", "Shared").target


def test_the_accelerators_are_velas():
    assert list(ACCELERATORS) == Accelerator.member_list()


@pytest.mark.parametrize(
    ("name", "sections"),
    [
        *((name, FAMILY_SECTIONS[name.split("-")[1]]) for name in ACCELERATORS),
        ("corstone-300", ("Ethos_U55_High_End_Embedded", "Shared_Sram")),
        ("corstone-300-u65", ("Ethos_U65_Mid_End", "Shared_Sram")),
        ("corstone-320", ("Ethos_U85_SYS_DRAM_Mid", "Shared_Sram")),
        ("nxp-imx93", ("Ethos_U65_High_End", "Dedicated_Sram_384KB")),
    ],
)
def test_builtin_numbers_match_the_file_that_vela_ships(name, sections):
    target = builtin_target(name)
    assert target == vela_target(target.accelerator, ["Arm/vela.ini"], *sections).target


def vela_reads(accelerator, system, mode):
    return ArchitectureFeatures(None, accelerator, system, mode, 3, False, None)


@pytest.mark.parametrize("accelerator", ["ethos-u55-256", "ethos-u65-256", "ethos-u85-256"])
def test_defaults_are_velas(accelerator):
    vela = vela_reads(accelerator, "internal-default", "internal-default")
    assert vela_target(accelerator).description == f"{vela.system_config}, {vela.memory_mode}"


def test_every_pair_of_arms_sections_is_accepted_or_refused_as_vela_does():
    parser = configparser.ConfigParser()
    parser.read(ARM_INI)
    names = [section.split(".") for section in parser.sections()]
    for system in (name for kind, name in names if kind == "System_Config"):
        for mode in (name for kind, name in names if kind == "Memory_Mode"):
            try:
                vela = vela_reads("ethos-u65-256", system, mode)
            except VelaError:
                with pytest.raises(UsageError, match="arena_mem_area"):
                    vela_target("ethos-u65-256", [], system, mode)
                continue
            ours = vela_target("ethos-u65-256", [], system, mode).target
            assert ours.core_clock == vela.core_clock
            assert (ours.cache_size or vela.max_address_offset) == vela.arena_cache_size
            assert ours.ports[ours.arena_port].kind == vela.feature_map_storage_mem_area.name


@pytest.mark.parametrize(
    "saved",
    [
        BOARD_INI,
        "\ufeff" + BOARD_INI.replace("\n", "\r\n"),
        BOARD_INI.lower(),
        BOARD_INI.replace("=", " = ").replace("\nSram", "\n  Sram"),
        BOARD_INI.replace("400e6", "400e6 ; 400 MHz"),
    ],
)
def test_a_vendor_file_gives_the_boards_numbers_however_it_was_saved(tmp_path, saved):
    assert board(tmp_path, saved) == builtin_target("himax-we2")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("400e6", "abc", "core_clock is 'abc'"),
        ("400e6", "inf", "core_clock is 'inf'"),
        ("core_clock=400e6", "", "core_clock is missing"),
        ("scale=1.0", "scale=0", "Sram_clock_scale is '0'"),
        ("scale=1.0", "scale=1,0", "Sram_clock_scale is '1,0'"),
        ("Sram_read_latency=16", "Sram_read_latency=-1", "whole number from 0"),
        ("Sram_read_latency", "Sram_read_latancy", "Did you mean 'Sram_read_latency'"),
        ("axi1_port=OffChipFlash", "axi1_port=OffChipFlsh", "Did you mean 'OffChipFlash'"),
        ("inherit=System_Config.Base", "inherit=System_Config.Board", "inherits from itself"),
        ("inherit=System_Config.Base", "inherit=System_Config.Bass", "Did you mean 'System_Config.Base'"),
        ("cache_mem_area=Axi0", "cache_mem_area=Axi1", "must be Sram"),
        ("[System_Config.Base]", "", "no section headers"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, old, new, message):
    with pytest.raises(UsageError, match=message):
        board(tmp_path, BOARD_INI.replace(old, new))


def test_utf16_is_named(tmp_path):
    with pytest.raises(UsageError, match="not UTF-8"):
        board(tmp_path, BOARD_INI.encode("utf-16"))


def test_a_mistyped_target_gets_the_nearest():
    with pytest.raises(UsageError, match="Did you mean 'himax-we2'"):
        builtin_target("himax_we2")


def test_a_boards_sram_is_only_the_default_limit():
    assert named_target("himax-we2").limits(Limits(flash=9)) == Limits(sram=1112 << 10, flash=9)
    assert named_target("himax-we2").limits(Limits(sram=5)) == Limits(sram=5)
    assert named_target("ethos-u55-64").limits(Limits()) == Limits()


@pytest.mark.parametrize(
    ("text", "count"),
    [("24576", 24576), (24576, 24576), ("24KiB", 24576), ("1.5MiB", 1572864), ("24 kb", 24576), ("0", 0)],
)
def test_sizes(text, count):
    assert parse_size(text) == count
    assert parse_size(format_size(count)) == count


@pytest.mark.parametrize("text", ["", "-1", "1.5", "1,5MiB", "24KiBs", "nan", "2000GiB", True])
def test_bad_sizes(text):
    with pytest.raises(UsageError):
        parse_size(text)


def test_resolving_arms_file_does_not_import_vela():
    script = "import sys, farm.targets as t; t.vela_target(); sys.exit('ethosu' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("mode", ["Sram_Only", "Dedicated_Sram", "Dedicated_Sram_256KB"])
def test_a_board_in_another_memory_mode_is_velas_target_under_its_own_name(mode):
    named = named_target("Corstone-320", mode)
    assert named.target == vela_target("ethos-u85-256", [], "Ethos_U85_SYS_DRAM_Mid", mode).target
    assert (named.name, named.sram) == (f"corstone-320+{mode.lower()}", named_target("corstone-320").sram)
    assert named_target(named.name).target == named.target


def test_a_board_in_its_own_memory_mode_is_the_plain_board():
    assert named_target("alif-e8", "shared_sram") == named_target("alif-e8")


@pytest.mark.parametrize(
    ("name", "mode", "message"),
    [
        ("alif-e8", "Dedicated_Sram", "alif-e8 cannot have .* connects to OffChipFlash"),
        ("alif-e8", "Sram_Onyl", "Did you mean 'Memory_Mode.Sram_Only'"),
        ("alif-e8+", None, "cannot have the memory mode ''"),
        ("alif-e8+sram_only", "Shared_Sram", "has a memory mode already"),
    ],
)
def test_a_memory_mode_that_cannot_be_is_refused(name, mode, message):
    with pytest.raises(UsageError, match=message):
        named_target(name, mode)
