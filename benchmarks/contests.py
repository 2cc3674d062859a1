"""One model's tunes beside the best of Vela's builds, all from one lowering and one search."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec

import workers
from farm.spec.build import BuildFacts
from farm.spec.options import Limits, TuneOptions, VelaOptions
from farm.spec.target import Target
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import Score
from workers.pipeline.tune.checks import Checked
from workers.pipeline.tune.in_process import InProcess
from workers.pipeline.tune.policy import Entry, tune
from workers.pipeline.tune.selection import ranking
from workers.pipeline.tune.shortlist import orders, vela_options
from workers.pipeline.vela.options import STOCK_OPTIONS

CACHES = (64 << 10, 384 << 10)
_SCHEDULER = ("cascade", "codegen", "ir")  # the only source that cannot change a score of Vela's


class Outcome(NamedTuple):
    """One request: the best of Vela's builds that meets it, what a tune hands out, and our own best."""

    title: str
    vela: Score
    tuned: BuildFacts
    figures: tuple[int, int, int]  # the memory or the cycles of those three


class Session(InProcess):
    """Makes and checks each candidate once. Vela's scores are kept in `folder` from one run to the next."""

    def __init__(self, model: Path, target: Target, folder: Path | None = None) -> None:
        source = model.read_bytes()
        super().__init__(source, target, TuneOptions())
        self._model, self._folder = model, folder
        self._checked: dict[Entry, Checked] = {}
        key = hashlib.sha256(_toolchain() + source + msgspec.json.encode(target)).hexdigest()
        self._path = folder and folder / f"{model.stem}-{key[:16]}.json"
        stored = self._path.read_bytes() if self._path and self._path.exists() else b"[]"
        self._scores = dict(msgspec.json.decode(stored, type=list[tuple[VelaOptions, Score]]))

    def scores(self, entries: Sequence[Entry]) -> list[Score | Exception]:
        found = [self._scores.get(entry) or self._score(entry) for entry in entries]
        for entry, score in zip(entries, found, strict=True):
            if isinstance(entry, VelaOptions) and isinstance(score, Score):
                self._scores[entry] = score
        if self._path:
            self._path.write_bytes(msgspec.json.encode(list(self._scores.items())))
        return found

    def check(self, entry: Entry) -> Checked:
        if entry not in self._checked:
            self._checked[entry] = super().check(entry)
        return self._checked[entry]

    def best(self, entries: Sequence[Entry], options: TuneOptions) -> Entry | None:
        """The entry that serves a request best, or None if none is within its limits."""
        scores = {
            entry: each
            for entry, each in zip(entries, self.scores(entries), strict=True)
            if isinstance(each, Score)
        }
        order = ranking(list(scores.values()), self._budget(options), options.goal)
        return list(scores)[order[0]] if order else None

    def our_best(self, options: TuneOptions) -> Entry | None:
        if self.lowered.refusal:
            return None
        return self.best(
            orders(self.search(), self._budget(options), options.goal, self.lowered.constant_bytes), options
        )

    def outcomes(self) -> Iterator[Outcome]:
        default, size = (score.footprint for score in self.scores(STOCK_OPTIONS))
        requests = {"Least arena" if self._target.has_dedicated_cache else "Least SRAM": None}
        if self._target.has_dedicated_cache:
            requests |= {f"Cycles with a cache of {each >> 10} KiB": each for each in CACHES}
        else:
            requests["Cycles in the SRAM of Vela's Size build"] = size.sram_bytes
            requests["Cycles in the SRAM of Vela's default build"] = default.sram_bytes
        for title, sram in requests.items():
            options = TuneOptions(Limits(sram, reserve=0), "cycles" if sram else "sram")
            budget = self._budget(options)
            rival = self.best([*STOCK_OPTIONS, *vela_options(budget, default, thorough=True)], options)
            vela, ours = self.scores([rival, self.our_best(options) or rival])
            tuned = tune(self._stages, self._target, options).facts
            figures = (each.cycles if sram else budget.memory(each.footprint) for each in (vela, tuned, ours))
            yield Outcome(title, vela, tuned, tuple(figures))

    def with_resident_weights(self, all_in_sram: Target) -> Outcome:
        """In the arena of Vela's default build and half its flash. `all_in_sram` is Sram_Only."""
        default = self.scores(STOCK_OPTIONS)[0].footprint
        limits = Limits(default.arena_bytes + default.flash_bytes // 2, reserve=0)
        options = TuneOptions(limits, resident_weights=True)
        rivals = []
        for session in (self, Session(self._model, all_in_sram, self._folder)):
            footprint = session.scores(STOCK_OPTIONS)[0].footprint
            entries = [*STOCK_OPTIONS, *vela_options(session._budget(options), footprint, thorough=True)]
            rivals += session.scores([*filter(None, [session.best(entries, options)])])
        vela = min(rivals, key=lambda score: score.cycles)
        tuned = tune(self._stages, self._target, options).facts
        title = "Cycles with resident weights, in Vela's default arena and half its flash"
        return Outcome(title, vela, tuned, (vela.cycles, tuned.cycles, tuned.cycles))

    def _stages(self, repair_under: VelaOptions | None) -> InProcess:
        return InProcess(self._source, self._target, TuneOptions(), repair_under) if repair_under else self

    def _budget(self, options: TuneOptions) -> Budget:
        return Budget(self._target, options.limits, 0)


@cache
def _toolchain() -> bytes:
    files = sorted(Path(workers.__file__).parent.rglob("*.py"))
    sources = (each.read_bytes() for each in files if not set(each.parts) & set(_SCHEDULER))
    return hashlib.sha256(b"".join(sources) + version("ethos-u-vela").encode()).digest()
