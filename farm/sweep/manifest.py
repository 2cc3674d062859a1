"""A sweep's TOML manifest, read into the builds that it asks for."""

import fnmatch
import glob
import os
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from farm.files import read_text
from farm.model_files import BUILDABLE, TUNABLE, model_files, model_name, read_file
from farm.spec.errors import UsageError
from farm.spec.options import BuildOptions, Goal, TuneOptions, VelaOptions
from farm.spec.times import Clock, Time
from farm.spelling import unknown
from farm.submission import MOST_TOGETHER, Request, build_request, in_groups
from farm.sweep.cron import check_cron
from farm.targets import BUILTIN_TARGETS, NamedTarget, Size, named_target, parse_limits, vela_target

LONGEST_NAME = 200  # of a run

Names = Annotated[list[str], Meta(min_length=1)]
Table = TypeVar("Table", bound=Struct)


class _Settings(Struct, frozen=True, kw_only=True):
    """What can be set for the whole sweep, and again for one model."""

    targets: Names | None = None
    memory_mode: str | None = None
    mode: Literal["tune", "build"] | None = None
    sram: Size | None = None
    flash: Size | None = None
    reserve: Size | None = None
    latency: Time | None = None
    cpu_clock: Clock | None = None
    int_io: bool | None = None
    verify: bool | None = None
    measure: bool | None = None
    data: str | None = None
    labels: str | None = None
    head: Annotated[int, Meta(ge=0)] | None = None
    goal: Goal | None = None
    scheduler: Literal["any", "vela"] | None = None
    keep_input: bool | None = None
    resident_weights: bool | None = None
    optimise: Literal["Performance", "Size"] | None = None


_ONLY_IN_MODE = {
    "goal": "tune",
    "scheduler": "tune",
    "keep_input": "tune",
    "resident_weights": "tune",
    "optimise": "build",
}


class _Document(_Settings, frozen=True, kw_only=True):
    models: Names
    name: Annotated[str, Meta(min_length=1, max_length=LONGEST_NAME)] | None = None
    schedule: str | None = None
    overrides: dict[str, dict[str, Any]] = {}
    groups: dict[str, dict[str, Any]] = {}
    custom_targets: dict[str, dict[str, Any]] = {}


class _Group(_Settings, frozen=True, kw_only=True):
    models: Names  # by name


class _CustomTarget(Struct, frozen=True):
    accelerator: str
    config: str | list[str] = []
    system_config: str | None = None
    memory_mode: str | None = None
    sram: Size | None = None
    cpu_clock: Clock | None = None


class _DataFiles(NamedTuple):
    data: Path
    labels: Path | None
    head: int | None


class Item(Struct, frozen=True):
    """One model on one target."""

    model: Path
    target: NamedTarget
    options: BuildOptions | TuneOptions
    group: str | None = None  # of the models that it is tuned together with
    data: _DataFiles | None = None


class Manifest(Struct, frozen=True):
    path: Path
    name: str
    schedule: str | None
    items: tuple[Item, ...]

    def requests(self, put: Callable[[bytes], str]) -> list[Request]:
        """The items, with each model read as it is now. Data sets go to the store through `put`."""
        from farm.datasets import store_data  # numpy is slow to import

        models = {path: read_file(path) for path in {item.model for item in self.items}}
        data_sets = {files: store_data(put, *files) for files in {item.data for item in self.items} if files}
        groups = defaultdict(list)
        for item in self.items:
            data, blobs = data_sets[item.data] if item.data else (None, ())
            request = build_request(models[item.model], item.target, replace(item.options, data=data))
            groups[item.group].append(replace(request, held=blobs))
        return [
            each for name, asked in groups.items() for each in (asked if name is None else in_groups(asked))
        ]

    def required_schedule(self) -> str:
        if self.schedule is None:
            raise UsageError(f'{self.path} has no schedule. Add a line such as: schedule = "0 2 * * *"')
        return self.schedule


def read_manifest(path: Path) -> Manifest:
    """Read a manifest and find its models. Any mistake in it raises UsageError."""
    path = path.absolute()
    text = read_text(path)
    try:
        document = _convert(_parse(text), _Document)
        if document.schedule is not None:
            check_cron(document.schedule)
        items = tuple(_items(document, path.parent))
    except UsageError as error:
        raise UsageError(f"{path.name}: {error}") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"{path.name}: A path in it cannot be used: {error}.") from None
    return Manifest(path, document.name or path.stem, document.schedule, items)


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UsageError("Its values are nested too deeply.") from None
    except tomllib.TOMLDecodeError as error:
        hint = " In paths, write / in place of \\." if "\\" in text else ""
        raise UsageError(f"Not valid TOML: {error}.{hint}") from None


def _convert(table: dict[str, Any], kind: type[Table], where: str = "") -> Table:
    for key in table:
        if key not in kind.__struct_fields__:
            raise UsageError(where + unknown("key", key, kind.__struct_fields__))
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}{str(error).replace('$.', '')}.") from None


def _items(document: _Document, folder: Path) -> Iterable[Item]:
    models = _find_models(document.models, folder, BUILDABLE if document.mode == "build" else TUNABLE)
    custom = {
        name.lower(): _custom_target(name, table, folder) for name, table in document.custom_targets.items()
    }
    settings = dict.fromkeys(models, document)
    for pattern, table in document.overrides.items():
        override = _convert(table, _Settings, f"[overrides.{pattern}]: ")
        matching = [pattern] if pattern in models else fnmatch.filter(models, pattern)
        if not matching:
            raise UsageError(f"[overrides]: {unknown('model', pattern, models)}")
        settings |= {name: _overridden(settings[name], override) for name in matching}
    groups = _apply_groups(document, settings)
    _check_modes(settings.values())

    for name, model in models.items():
        chosen = settings[name]
        if chosen.targets is None:
            raise UsageError('`targets` is missing. Add a line such as targets = ["ethos-u55-128"].')
        targets = (_target(name.lower(), chosen.memory_mode, custom) for name in chosen.targets)
        yield from (
            Item(model, target, _options(chosen), groups.get(name), _data_files(chosen, folder))
            for target in dict.fromkeys(targets)
        )


def _data_files(settings: _Settings, folder: Path) -> _DataFiles | None:
    data, labels = (
        folder / name.replace("\\", "/") if name else None for name in (settings.data, settings.labels)
    )
    if settings.data is None and (labels or settings.head is not None):
        raise UsageError("`labels` and `head` have an effect only with `data`.")
    return _DataFiles(data, labels, settings.head) if data else None


def _overridden(settings: _Document, override: _Settings) -> _Document:
    values = {key: getattr(override, key) for key in _Settings.__struct_fields__}
    return replace(settings, **{key: value for key, value in values.items() if value is not None})


def _apply_groups(document: _Document, settings: dict[str, _Document]) -> dict[str, str]:
    """Give each group's models its settings, and return the group of each such model."""
    groups: dict[str, str] = {}
    for group, table in document.groups.items():
        where = f"[groups.{group}]: "
        own = _convert(table, _Group, where)
        for name in own.models:
            if name not in settings:
                raise UsageError(where + unknown("model", name, settings))
            if groups.setdefault(name, group) != group:
                raise UsageError(
                    f"{where}{name} is in the group {groups[name]} too. A run has one build of it."
                )
            settings[name] = _overridden(settings[name], own)
        first, *others = (settings[name] for name in dict.fromkeys(own.models))
        if not 1 <= len(others) < MOST_TOGETHER:
            raise UsageError(f"{where}A group is 2 to {MOST_TOGETHER} models.")
        if any(each != first for each in others):
            raise UsageError(f"{where}Overrides give its models different settings. Set those for the group.")
        if first.mode == "build" or first.measure:
            raise UsageError(f'{where}A group needs mode = "tune", and cannot have `measure`.')
    return groups


def _target(name: str, memory_mode: str | None, custom: dict[str, NamedTarget]) -> NamedTarget:
    if name in custom:
        if memory_mode is not None:
            raise UsageError(
                f"`memory_mode` is for built-in targets. Set {name}'s in [custom_targets.{name}]."
            )
        return custom[name]
    if name.partition("+")[0] not in BUILTIN_TARGETS:
        raise UsageError(unknown("target", name, BUILTIN_TARGETS | custom))
    return named_target(name, memory_mode)


def _find_models(patterns: Iterable[str], folder: Path, endings: Sequence[str]) -> dict[str, Path]:
    """Models by name. A file that is named outright but missing is kept, so that it fails alone."""
    models: dict[str, Path] = {}
    for pattern in patterns:
        for path in _expand(pattern.replace("\\", "/"), folder, endings):
            name = model_name(path)
            # Path.resolve would raise for a link that loops, which should fail alone.
            if os.path.realpath(models.setdefault(name, path)) != os.path.realpath(path):
                raise UsageError(
                    f"{models[name]} and {path} are both called {name!r}. "
                    "Runs follow a model by its name, so rename one."
                )
    return models


def _expand(pattern: str, folder: Path, endings: Sequence[str]) -> list[Path]:
    literal = folder / pattern
    if not glob.has_magic(pattern) or literal.exists():
        return model_files(literal, endings)
    # Path.glob refuses absolute patterns.
    found = [folder / match for match in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207
    files = sorted(path for path in found if not path.is_dir())
    if not files:
        raise UsageError(f"No model matches {pattern!r}. Paths start at the manifest's folder, {folder}.")
    return files


def _custom_target(name: str, table: dict[str, Any], folder: Path) -> NamedTarget:
    where = f"[custom_targets.{name}]: "
    if name.lower().partition("+")[0] in BUILTIN_TARGETS:
        raise UsageError(f"{where}A built-in target has this name. Choose another.")
    if not name or name.startswith(".") or set(name) & set("/\\:"):
        raise UsageError(f"{where}A target's name is also a folder's: no leading dot, and no /, \\ or :.")
    custom = _convert(table, _CustomTarget, where)
    configs = [custom.config] if isinstance(custom.config, str) else custom.config
    resolved = vela_target(
        custom.accelerator,
        [config.replace("\\", "/") for config in configs],
        custom.system_config,
        custom.memory_mode,
        folder=folder,
    )
    limits = parse_limits(custom.sram, None, None, None, custom.cpu_clock)
    return replace(resolved, name=name, sram=limits.sram, cpu_clock=limits.cpu_clock)


def _check_modes(per_model: Iterable[_Settings]) -> None:
    """Refuse a setting that no model's mode would read."""
    for key, mode in _ONLY_IN_MODE.items():
        modes = {settings.mode or "tune" for settings in per_model if getattr(settings, key) is not None}
        if modes and mode not in modes:
            raise UsageError(f'`{key}` has an effect only with mode = "{mode}".')


def _options(settings: _Settings) -> BuildOptions | TuneOptions:
    limits = parse_limits(
        settings.sram, settings.flash, settings.reserve, settings.latency, settings.cpu_clock
    )
    int_io, verify, measure = bool(settings.int_io), bool(settings.verify), bool(settings.measure)
    if settings.mode == "build":
        return BuildOptions(
            limits, VelaOptions(settings.optimise or "Performance"), int_io, verify, measure=measure
        )
    return TuneOptions(
        limits,
        goal=settings.goal or "cycles",
        scheduler=settings.scheduler or "any",
        keep_input=bool(settings.keep_input),
        resident_weights=bool(settings.resident_weights),
        int_io=int_io,
        verify=verify,
        measure=measure,
    )
