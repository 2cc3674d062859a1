"""Third-party models, which some tests use if they are in a folder beside the checkout."""

from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"
ZOO = SHARED / "zoo" / "models"

needs_zoo = pytest.mark.skipif(not ZOO.is_dir(), reason="the model zoo is not beside the checkout")
