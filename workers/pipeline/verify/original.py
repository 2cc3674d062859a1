"""Check a compiled file against another compiled file, where there is no source model."""

from farm.spec.build import Check
from farm.spec.verdict import Verdict
from workers.pipeline.image import Image
from workers.pipeline.verify.hazards import check_hazards
from workers.pipeline.verify.schedule import check_boundaries

NO_SOURCE = Check(
    "skipped",
    "The file equals the original compiled file. It was not compared with a source model, "
    "so any fault in the original's arithmetic is still there.",
)


def verify_against_original(image: Image, original: Image, accelerator: str | None) -> Verdict:
    """The reference check can fail, but never passes: nothing vouches for the original."""
    same = check_boundaries(original, image)
    return Verdict(check_hazards(image, accelerator), NO_SOURCE if same.result == "pass" else same)
