import pytest

from farm.spec.errors import UsageError
from farm.spec.jobs import sha256
from farm.spec.options import BuildOptions, Limits, TuneOptions, VelaOptions
from farm.sweep.manifest import read_manifest
from farm.targets import builtin_target

MANIFEST = """\
name = "nightly"
schedule = "0 2 * * *"
models = ["models/*.tflite"]
targets = ["ethos-u55-128", "himax-we2"]

[overrides.vww]
targets = ["mine"]
mode = "build"
optimise = "Size"
flash = "1MiB"

[custom_targets.mine]
accelerator = "ethos-u65-256"
config = "Arm/vela.ini"
system_config = "Ethos_U65_High_End"
memory_mode = "Dedicated_Sram_384KB"
sram = "256KiB"
"""


@pytest.fixture
def read(tmp_path):
    folder = tmp_path / "a [folder]"
    (folder / "models").mkdir(parents=True)
    for name in ("kws", "vww"):
        (folder / "models" / f"{name}.tflite").write_text(name)
    (folder / "models" / "._kws.tflite").write_text("what macOS leaves on a share")

    def read(text):
        (folder / "zoo.toml").write_bytes(text.encode())
        return read_manifest(folder / "zoo.toml")

    return read


@pytest.mark.parametrize(
    "saved",
    [
        MANIFEST,
        "\ufeff" + MANIFEST.replace("\n", "\r\n"),
        MANIFEST.replace('"models/*.tflite"', r"'models\*.tflite'"),
        MANIFEST.replace("models/*.tflite", "models"),
        MANIFEST.replace('"models/*.tflite"', '"**/*.tflite", "./models/kws.tflite"'),
        MANIFEST.replace("himax-we2", "Himax-WE2").replace("overrides.vww", 'overrides."v*"'),
    ],
)
def test_requests_however_the_file_was_saved(read, saved):
    requests = read(saved).requests(sha256)
    assert [(each.kind, each.model.data, each.target_name, each.options) for each in requests] == [
        ("tune", b"kws", "ethos-u55-128", TuneOptions()),
        ("tune", b"kws", "himax-we2", TuneOptions(Limits(sram=1112 << 10))),
        ("build", b"vww", "mine", BuildOptions(Limits(256 << 10, 1 << 20), VelaOptions("Size"))),
    ]
    assert requests[2].target == builtin_target("ethos-u65-256")


@pytest.mark.parametrize("name", ["gone", "loop", "x" * 250], ids=lambda name: name[:4])
def test_an_unreadable_model_is_left_to_fail_alone(read, name):
    read(MANIFEST).path.with_name("loop.tflite").symlink_to("loop.tflite")
    requests = read(MANIFEST.replace('*.tflite"', f'*.tflite", "{name}.tflite"')).requests(sha256)
    assert {each.model.name for each in requests if each.model.error} == {name}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("schedule =", "shedule =", "Unknown key 'shedule'. Did you mean 'schedule'"),
        ("flash =", "flahs =", r"\[overrides.vww\]: Unknown key 'flahs'. Did you mean 'flash'"),
        ("memory_mode", "memory-mode", "Did you mean 'memory_mode'"),
        ("overrides.vww", "overrides.vw", "Did you mean 'vww'"),
        ("himax-we2", "himax-we3", "Did you mean 'himax-we2'"),
        ('"build"', '"biuld"', "biuld"),
        ('mode = "build"', "", "only with mode"),
        ("1MiB", "1 megabyte", "not a size"),
        ("0 2 * * *", "at two", "not a cron expression"),
        ("0 2 * * *", "0 0 2 * * *", "has 6 fields"),
        ("0 2 * * *", "0 0 30 2 *", "ever fires"),
        ("models/*", r"\u0000", "cannot be used"),
        ("Arm/vela.ini", "~no-such-user/vela.ini", "Cannot read"),
        ("models/*", "modles/*", "No model matches"),
        ('*.tflite"', '*.tflite", "other/kws.tflite"', "both called 'kws'"),
        ('["models/*.tflite"]', "[]", "models"),
        ("models/*", r"models\*", "write / in place"),
        ('targets = ["ethos-u55-128", "himax-we2"]', "", "`targets` is missing"),
        ("custom_targets.mine", 'custom_targets."../x"', "folder"),
        ("custom_targets.mine", "custom_targets.himax-we2", "built-in"),
        ('"nightly"', "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(read, old, new, message):
    with pytest.raises(UsageError, match=message):
        read(MANIFEST.replace(old, new))


def test_a_memory_mode_applies_to_built_in_targets_only(read):
    text = 'memory_mode = "Sram_Only"\n' + MANIFEST
    with pytest.raises(UsageError, match=r"Set mine's in \[custom_targets.mine\]"):
        read(text)
    items = read(text.replace('["mine"]', '["alif-e8+Sram_Only", "alif-e8"]')).items
    names = [item.target.name for item in items]
    assert names == ["ethos-u55-128+sram_only", "himax-we2+sram_only", "alif-e8+sram_only"]
    assert {item.target.target.const_port for item in items} == {0}
