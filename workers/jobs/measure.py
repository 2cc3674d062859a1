"""Run builds on a device. They are simulated first, so that it is held only while it runs."""

import uuid
from collections.abc import Sequence
from functools import partial

import msgspec

from farm.spec.build import Build
from farm.spec.device import DeviceRun, MeasureOptions, RunArgs, Subject
from farm.spec.errors import ModelError
from farm.spec.export import Exported, FirmwareBuild
from farm.spec.jobs import Call, sha256, target_id
from farm.spec.request import ModelArgs
from farm.spec.target import Target
from farm.spec.verdict import Finding
from workers.jobs.context import Job


def run(job: Job, args: ModelArgs[MeasureOptions]) -> DeviceRun:
    [sample] = run_on_device(job, [args.options.subject])
    if sample.difference or args.options.clear:
        job.report(sample.finding)
    return sample


def run_withhold(job: Job, args: tuple[Finding, str]) -> None:
    """A job of its own, so that the finding is kept once, whatever becomes of the tune that made it."""
    job.report(args[0])


def run_on_device(job: Job, subjects: Sequence[Subject]) -> list[DeviceRun]:
    """The job's answer then rests on samples, so the same request runs the device again."""
    outcomes = job.gather([Call("self-test", each.build.artifact) for each in subjects])
    calls = []
    for subject, outcome in zip(subjects, outcomes, strict=True):
        if outcome.failure and outcome.failure.cause == "model":
            raise ModelError(f"This build cannot be checked on a device. {outcome.failure.message}")
        exported = job.put(msgspec.msgpack.encode(outcome.value(Exported)))
        args = RunArgs(subject, exported, _occasion(job))
        calls.append(Call("device-run", args, queue=target_id(subject.build.target)))
    job.do_not_remember()
    return [outcome.value(DeviceRun) for outcome in job.gather(calls)]


class FarmBench:
    """The store and the devices, as a tune's policy sees them."""

    def __init__(self, job: Job, target: Target) -> None:
        self._job, self._target = job, target

    def refusal(self, file: bytes) -> str | None:
        """As it was when the tune first asked, so that a replay makes the same calls."""
        ask = partial(self._job.device_failure, file, self._target)
        if reason := self._job.once(f"refusal of {sha256(file)}", str, lambda: ask() or ""):
            self._job.do_not_remember()  # the user may clear it
        return reason or None

    def run(self, builds: Sequence[Build]) -> list[DeviceRun]:
        return run_on_device(self._job, [self._subject(build) for build in builds])

    def withhold(self, runs: Sequence[DeviceRun]) -> None:
        calls = [Call("withhold", (each.finding, _occasion(self._job))) for each in runs]
        for outcome in self._job.gather(calls):
            outcome.value(type(None))

    def _subject(self, build: Build) -> Subject:
        facts, footprint = build.facts, build.facts.footprint
        sizes = footprint.arena_bytes, footprint.fast_scratch_bytes, facts.reserve_bytes
        built = FirmwareBuild(self._job.put(build.artifact), self._target, *sizes, facts.input_overwritten)
        return Subject(built, facts.cycles, facts.cycles_by)


def _occasion(job: Job) -> str:
    """Makes a call this job's own, so that it is not answered by an earlier sample."""
    return job.once("occasion", str, lambda: uuid.uuid4().hex)
