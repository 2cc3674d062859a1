"""Compiles the draft, or some of its operators on their own, and checks the file."""

from typing import NamedTuple

from farm.spec.errors import ModelError
from farm.spec.file_kinds import kind_of
from farm.spec.options import VelaOptions
from farm.spec.target import Target
from farm.spec.verdict import Verdict, VerifyOptions
from workers.pipeline.formats.images import read_image
from workers.pipeline.formats.tflite.write import write_model
from workers.pipeline.formats.tosa.read import read_tosa
from workers.pipeline.graph.model import Model
from workers.pipeline.image import Image
from workers.pipeline.legalize.draft import Draft, apply_patches
from workers.pipeline.repair.streams import mend_streams
from workers.pipeline.vela.regor import RegorError
from workers.pipeline.vela.trial import Trial
from workers.pipeline.verify.delegates import verify_against_tosa
from workers.pipeline.verify.errors import NOT_MODELLED
from workers.pipeline.verify.verdict import quick_verify, verify


class CheckedFile(NamedTuple):
    verdict: Verdict
    mended: tuple[bytes, list[str]] | None = None  # the file that the verdict is on, and what was changed

    @property
    def fault(self) -> str | None:
        """A stream that cannot be simulated counts too: Vela's faults are what usually makes one."""
        checks = (self.verdict.reference, self.verdict.hazards)
        return next(
            (each.reason for each in checks if each.result == "fail" or NOT_MODELLED in each.reason), None
        )


def verdict_on(
    image: Image, source: bytes, target: Target, thorough: bool, is_narrowed: bool = False
) -> Verdict:
    if kind_of(source) == "tosa":
        options = VerifyOptions() if thorough else None
        return verify_against_tosa(image, [read_tosa(source)], target.accelerator, options)
    if thorough:
        return verify(image, source, VerifyOptions(target.accelerator))
    return quick_verify(image, source, target.accelerator, is_narrowed)


def checked(image: Image, source: bytes, target: Target, thorough: bool) -> CheckedFile:
    """A file of Vela's with its verdict. A hazard gets the cheapest repair at once: in the stream itself."""
    verdict = verdict_on(image, source, target, thorough)
    is_only_hazard = verdict.hazards.result == "fail" and verdict.reference.result != "fail"
    if is_only_hazard and (mended := mend_streams(image)):
        return CheckedFile(verdict_on(read_image(mended[0]), source, target, thorough), mended)
    return CheckedFile(verdict)


class Judge:
    def __init__(self, draft: Draft, target: Target, vela: VelaOptions, thorough: bool) -> None:
        self._draft = draft
        self._target = target
        self._vela = vela
        self._thorough = thorough

    def compile(self, model: Model) -> Trial:
        return self._draft.compile(model, self._target, self._vela)

    def check(self, trial: Trial, model: Model, source: bytes) -> CheckedFile:
        """`trial` is the compile of `model`, which computes what `source` does."""
        file = apply_patches(trial.file, self._draft.patches(model))
        image = trial.image if file is trial.file else read_image(file)
        return checked(image, source, self._target, self._thorough)

    def is_refused(self, model: Model) -> bool:
        try:
            self.compile(model)
        except RegorError:
            return True
        return False

    def is_faulty(self, model: Model) -> bool:
        """Whether Regor refuses a part of the draft, or its build fails a check."""
        try:
            trial = self.compile(model)
            return trial.uses_npu and bool(self.check(trial, model, write_model(model)).fault)
        except ModelError:
            return True
