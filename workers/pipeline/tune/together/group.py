"""A tune of several models at once: which builds to make, and where each lies in the shared arena."""

from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from farm.spec.build import Build, Rival
from farm.spec.errors import ModelError, NoFitError
from farm.spec.jobs import sha256
from farm.spec.options import Goal, Limits, TuneOptions, VelaOptions
from farm.spec.sharing import CACHE_LINE, Tenant, shared_arena_bytes
from farm.spec.target import Target
from workers.npu.rounding import round_down, round_up
from workers.pipeline.cascade.front import Point
from workers.pipeline.codegen.berth import lasting_spans
from workers.pipeline.image import Berth, KeepingContainer
from workers.pipeline.ir.buffers import ALIGNMENT
from workers.pipeline.tune.budget import Budget
from workers.pipeline.tune.candidates import Score
from workers.pipeline.tune.checks import objection
from workers.pipeline.tune.latency import timed
from workers.pipeline.tune.limits import reserve_bytes
from workers.pipeline.tune.policy import Berthed, Entry, Stages, build_of
from workers.pipeline.tune.resident import (
    UNLIMITED,
    cycles_per_byte,
    keeping_reserve,
    resident_note,
    resident_orders,
    unstalled_cycles,
    why_none_stay,
)
from workers.pipeline.tune.selection import LEAST_GAIN, as_rival
from workers.pipeline.tune.shortlist import orders, vela_options
from workers.pipeline.tune.together.choice import Claim, Combination, best_combination
from workers.pipeline.tune.together.rooms import Bidder, rooms


class _Member:
    def __init__(self, stages: Stages, target: Target, options: TuneOptions) -> None:
        self.stages, self.lowered = stages, stages.lowered
        image, limits = self.lowered.build.image, options.limits
        if not isinstance(image.container, KeepingContainer) or not image.streams:
            raise ModelError("Only .tflite models with work for the NPU can be tuned together.")
        self.budget = Budget(target, limits, reserve_bytes(image, target, limits))
        self.reserve = self.budget.reserve
        if image.first_time_streams:
            raise ModelError(
                "A compiled file that keeps part of its arena cannot join a group. Give its source model."
            )
        self.state = sum(span.length for span in lasting_spans(image))
        self.unplanned = image.unplanned_bytes
        self.scores: dict[Entry, Score] = {}
        self.notes = list(self.lowered.prepared.notes)
        self.points: Sequence[Point] = ()
        self._tried: set[Entry] = set()
        if options.scheduler != "vela" and not self.lowered.refusal:
            points = stages.search()
            if isinstance(points, Exception):
                self.notes.append(f"Our scheduler failed: {points}")
            else:
                self.points = points
        failures = self.make(self.lowered.stock_options)
        if not self.scores:
            raise failures[0]

    def make(self, entries: Sequence[Entry]) -> list[Exception]:
        new = [each for each in dict.fromkeys(entries) if each not in self._tried]
        self._tried.update(new)
        outcomes = dict(zip(new, self.stages.scores(new), strict=True))
        self.scores |= {entry: each for entry, each in outcomes.items() if isinstance(each, Score)}
        return [each for each in outcomes.values() if isinstance(each, Exception)]

    def entries(self, limits: Limits, goal: Goal) -> list[Entry]:
        """Those that a tune of this model alone would make, if it had no reserve."""
        budget, stock = Budget(self.budget.target, limits, 0), self.lowered.build.footprint
        default = self.scores[VelaOptions()].footprint if VelaOptions() in self.scores else stock
        velas = [] if self.lowered.original else vela_options(budget, default, not self.points)
        return [
            *velas,
            *(orders(self.points, budget, goal, self.lowered.constant_bytes) if self.points else ()),
        ]

    def claim(self, score: Score) -> Claim:
        footprint = score.footprint
        planned = round_up(footprint.arena_bytes - self.unplanned, ALIGNMENT)
        passing, lasting = planned - footprint.resident_bytes, self.state + footprint.resident_bytes
        if score.scheduled_by == "vela" and self.state:  # its streams are never rewritten, so it moves whole
            passing, lasting = 0, planned
        # As in a tune of one model, a schedule of ours must gain more than the estimate's uncertainty.
        cycles = score.cycles * (1 - LEAST_GAIN * (score.scheduled_by == "vela"))
        overhead = self.reserve + self.unplanned
        return Claim(passing, footprint.fast_scratch_bytes, lasting, overhead, footprint.flash_bytes, cycles)


def tune_together(stages: Sequence[Stages], target: Target, options: TuneOptions) -> list[Build]:
    """A build for each model. Their total cycles are the fewest found, or their memory the least."""
    return _Group([_Member(each, target, options) for each in stages], target, options).builds()


class _Group:
    def __init__(self, members: list[_Member], target: Target, options: TuneOptions) -> None:
        self._members, self._target, self._options = members, target, options
        self._bidders = [
            each
            for each in members
            if options.resident_weights and each.points and not why_none_stay(each.lowered, target, options)
        ]
        if self._bidders or any(each.state for each in members):
            for each in members:
                each.reserve = keeping_reserve(each.lowered, each.budget)

    def builds(self) -> list[Build]:
        limits, goal, target = self._options.limits, self._options.goal, self._target
        self._make(limits, goal)
        if self._bidders:
            self._make_resident()
        if self._best().claim.shortfall(target, limits):
            self._make(Limits(), "sram")
        if goal == "sram" and not target.has_dedicated_cache:
            # One model sets the size of the arena, and the others may as well use it.
            self._make(replace(limits, sram=self._best().claim.sram(target)), "cycles")
        objections: list[str] = []
        while all(each.scores for each in self._members):
            best = self._best()
            if best.claim.shortfall(target, limits):
                if objections:
                    break
                raise self._no_fit(best.claim)
            if builds := self._checked(best, objections):
                return self._explained(builds)
        raise ModelError(
            f"Every group of builds that fits failed a check, so all are withheld. {objections[0]}"
        )

    def _spare(self, sram: int) -> int:
        """What is left of a limit when every model has its reserve and its state."""
        if not self._target.is_sram(self._target.arena_port):
            return sram
        fixed = sum(each.reserve + each.unplanned + each.state for each in self._members)
        return max(round_down(round_down(sram, CACHE_LINE) - fixed, ALIGNMENT), 0)

    def _make(self, limits: Limits, goal: Goal) -> None:
        """Each model's builds for when the others take the least flash, and for when they take Vela's."""
        in_sram = self._target.is_sram(self._target.const_port)
        least = [each.lowered.constant_bytes for each in self._members]
        usual = [min(score.footprint.flash_bytes for score in each.scores.values()) for each in self._members]
        for number, member in enumerate(self._members):
            entries = []
            for others in (sum(sizes) - sizes[number] for sizes in (least, usual)):
                sram = None if limits.sram is None else max(self._spare(limits.sram) - others * in_sram, 0)
                flash = None if limits.flash is None else max(limits.flash - others, 0)
                entries += member.entries(Limits(sram, flash), goal)
            member.make(entries)

    def _make_resident(self) -> None:
        sram, target = self._options.limits.sram, self._target
        bidders = [
            Bidder(
                each.points, each.lowered.constant_bytes, unstalled_cycles(each.lowered.build.image, target)
            )
            for each in self._bidders
        ]
        others = (each for each in self._members if each not in self._bidders)
        least = max(
            (min(each.claim(score).passing for score in each.scores.values()) for each in others), default=0
        )
        spare = UNLIMITED if sram is None else self._spare(sram)
        for member, tried in zip(
            self._bidders, rooms(bidders, least, spare, cycles_per_byte(target)), strict=True
        ):
            entries: list[Entry] = []
            for room in tried:
                entries += resident_orders(member.points, room, member.lowered, target)
                entries += member.entries(Limits(room.passing), "cycles")
            member.make(entries)

    def _best(self) -> Combination:
        menus = [[*map(each.claim, each.scores.values())] for each in self._members]
        return best_combination(menus, self._target, self._options.limits, self._options.goal)

    def _checked(self, best: Combination, objections: list[str]) -> list[Build] | None:
        """The builds in their berths. One that fails is struck off, and there are none."""
        entries = [[*each.scores][pick] for each, pick in zip(self._members, best.picks, strict=True)]
        scores = [each.scores[entry] for each, entry in zip(self._members, entries, strict=True)]
        sizes = (each.claim(score).lasting for each, score in zip(self._members, scores, strict=True))
        ends, builds = list(accumulate(sizes, initial=best.claim.passing)), []
        for number, (member, entry, score) in enumerate(zip(self._members, entries, scores, strict=True)):
            final: Entry = entry
            if best.claim.lasting:
                assert not isinstance(entry, Berthed)
                berth = Berth(ends[0], ends[number], ends[number + 1], ends[-1])
                final = Berthed(entry, berth)
            [outcome] = member.stages.scores([final])
            if isinstance(outcome, Exception):
                reason: str | None = str(outcome)
            else:
                checked = member.stages.check(final)
                reason = objection(checked.checks, score)
            if reason:
                objections.append(reason)
                member.notes.append(f"A better build was withheld. {reason}")
                del member.scores[entry]
                return None
            builds.append(build_of(member.stages.candidate(final), checked, member.lowered, member.budget))
        claim = self._claim_of(builds)
        if claim.shortfall(self._target, self._options.limits):  # by the few commands that a berth adds
            member, entry = max(
                zip(self._members, entries, strict=True),
                key=lambda pair: pair[0].scores[pair[1]].footprint.flash_bytes,
            )
            if len(member.scores) == 1:
                raise self._no_fit(claim)
            del member.scores[entry]
            return None
        return builds

    def _claim_of(self, builds: list[Build]) -> Claim:
        """As the files state it, where each spans all of the berths."""
        facts = [each.facts for each in builds]
        tenants = [
            Tenant(each.footprint.arena_bytes, member.unplanned, each.reserve_bytes)
            for member, each in zip(self._members, facts, strict=True)
        ]
        cache = max(each.footprint.fast_scratch_bytes for each in facts)
        return Claim(
            shared_arena_bytes(tenants), cache, flash=sum(each.footprint.flash_bytes for each in facts)
        )

    def _explained(self, builds: list[Build]) -> list[Build]:
        sram, cycles = self._claim_of(builds).sram(self._target), sum(each.facts.cycles for each in builds)
        ids = ", ".join(sha256(each.artifact)[:10] for each in builds)
        summary = (
            f"The {len(builds)} models take turns in {sram:,} bytes of SRAM, reserves included, and "
            f"{cycles:,} cycles in all. Use these builds only with each other: {ids}."
        )
        explained = []
        for member, build, rival in zip(self._members, builds, self._rivals(), strict=True):
            notes = [*build.facts.notes, *member.notes, summary]
            if self._options.resident_weights:
                notes += filter(
                    None, [resident_note(build, (), member.lowered, member.budget, self._options)]
                )
            facts = replace(build.facts, notes=tuple(notes), shared_sram_bytes=sram, against_vela=rival)
            offers_int_io = not (self._options.int_io or member.lowered.original)
            explained.append(
                timed(replace(build, facts=facts), self._target, self._options.limits, offers_int_io)
            )
        return explained

    def _rivals(self) -> list[Rival | None]:
        """Each model's part in the best group of Vela's builds alone."""
        velas = [
            [one for one in each.scores.values() if one.scheduled_by == "vela"] for each in self._members
        ]
        if not all(velas):
            return [None] * len(velas)
        menus = [[*map(each.claim, scores)] for each, scores in zip(self._members, velas, strict=True)]
        best = best_combination(menus, self._target, self._options.limits, self._options.goal)
        fits, sram = (
            not best.claim.shortfall(self._target, self._options.limits),
            best.claim.sram(self._target),
        )
        return [
            replace(as_rival(scores[pick], fits), shared_sram_bytes=sram)
            for scores, pick in zip(velas, best.picks, strict=True)
        ]

    def _no_fit(self, nearest: Claim) -> NoFitError:
        limits, target, sentences = self._options.limits, self._target, []
        if limits.sram is not None and nearest.sram(target) > limits.sram:
            sentences.append(
                f"The models do not fit together in {limits.sram:,} bytes of SRAM: the smallest builds need "
                f"{nearest.sram(target):,}."
            )
            if target.is_sram(target.arena_port):
                sentences.append(
                    f"They share {nearest.passing:,}, and have {nearest.lasting:,} of state and "
                    f"{nearest.overhead:,} of reserves (--reserve)."
                )
        if limits.flash is not None and nearest.flash > limits.flash:
            sentences.append(
                f"The models do not fit together in {limits.flash:,} bytes of flash: the smallest builds "
                f"need {nearest.flash:,}."
            )
        return NoFitError(" ".join(sentences))
