"""Choosing among a tune's best builds by what a device makes of them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from farm.spec.build import Build, Scheduler
from farm.spec.device import PLACES, DeviceRun
from farm.spec.errors import DeviceError
from farm.spec.options import Goal
from workers.pipeline.tune.budget import Budget

FINALISTS = 3  # each costs a flashing; with Vela's, they show whether the estimates rank builds rightly


class Bench(Protocol):
    """The devices of a tune's target, and what they have found before."""

    def refusal(self, file: bytes) -> str | None:
        """Why a file is withheld for this target, if it is."""

    def run(self, builds: Sequence[Build]) -> list[DeviceRun]: ...

    def withhold(self, runs: Sequence[DeviceRun]) -> None: ...


class Heat(NamedTuple):
    """One build's turn on a device."""

    build: Build
    run: DeviceRun


def run_finalists(
    bench: Bench, entrants: Mapping[Scheduler, Iterator[Build]], control: Iterator[Build]
) -> list[Heat]:
    """Run the first of each scheduler's builds, and the next in the place of any that gives wrong outputs.

    `control` has builds of Vela's that do not fit. One is run if all else is wrong, to judge the device.
    """
    heats: list[Heat] = []
    builds = [*islice(entrants["farm"], FINALISTS)]
    builds += islice(entrants["vela"], 1 if builds else FINALISTS)
    while builds:
        runs = bench.run(builds)
        if not heats and all(run.difference for run in runs):
            _require_honest_device(bench, runs[0], next(control, None))
        heats += map(Heat, builds, runs)
        wrong = [heat for heat in heats[-len(builds) :] if heat.run.difference]
        bench.withhold([heat.run for heat in wrong])
        places = Counter(heat.build.facts.scheduled_by for heat in wrong)
        builds = [build for by, count in places.items() for build in islice(entrants[by], count)]
    return heats


def _require_honest_device(bench: Bench, wrong: DeviceRun, control: Build | None) -> None:
    if control is None or bench.run([control])[0].difference:
        raise DeviceError(
            f"Every build that ran {PLACES[wrong.result.source]} was wrong: {wrong.difference}. That points "
            "to the device or its runner, so none is withheld. To withhold one: farm measure ARTIFACT --run"
        )


def are_counted(heats: Sequence[Heat]) -> bool:
    """Whether their cycles can be compared: an emulator counts none, and a board is not the FVP."""
    results = [heat.run.result for heat in heats]
    return all(each.npu_cycles for each in results) and len({each.source for each in results}) == 1


def measured_best(heats: Sequence[Heat], budget: Budget, goal: Goal) -> Heat:
    def merit(heat: Heat) -> tuple[int, int, bool]:
        memory, cycles = budget.memory(heat.build.facts.footprint), heat.run.result.npu_cycles or 0
        if heat.run.result.source == "fvp":  # which counts the first inference
            cycles -= heat.build.facts.loading_cycles
        first, second = (memory, cycles) if goal == "sram" else (cycles, memory)
        return first, second, heat.build.facts.scheduled_by != "vela"

    return min(heats, key=merit)


def describe(heat: Heat) -> str:
    facts, run = heat.build.facts, heat.run
    whose = "Vela's" if facts.scheduled_by == "vela" else "Our"
    name = f"{whose} build {run.subject.build.artifact[:10]}, in {facts.footprint.sram_bytes:,} bytes,"
    if run.difference:
        return f"{name} is withheld for this target. {run.finding.check.reason}"
    place = PLACES[run.result.source]
    if run.result.npu_cycles is None:
        return f"{name} gave the simulator's outputs {place}, with no count of NPU cycles."
    return f"{name} took {run.result.npu_cycles:,} cycles {place}, against an estimate of {facts.cycles:,}."
