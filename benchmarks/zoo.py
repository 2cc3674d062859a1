"""A folder of models, described by a models.csv beside it."""

import csv
from pathlib import Path


def zoo_models(folder: Path, **wanted: str) -> list[Path]:
    """The models whose columns in models.csv have these values."""
    with (folder.parent / "models.csv").open(newline="") as listing:
        rows = [row for row in csv.DictReader(listing) if wanted.items() <= row.items()]
    return [folder.absolute() / f"{row['name']}.tflite" for row in rows]
