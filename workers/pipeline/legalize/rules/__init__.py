"""One rule family a file. Each defines `RULE`, and they are tried in the order of their file names."""

import importlib
import pkgutil

from workers.pipeline.legalize.rule import Rule

RULES: tuple[Rule, ...] = tuple(
    importlib.import_module(f"{__name__}.{module.name}").RULE for module in pkgutil.iter_modules(__path__)
)
