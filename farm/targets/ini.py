"""The sections of Vela configuration files, with inheritance applied and values checked."""

import configparser
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from farm.files import read_text
from farm.spec.errors import UsageError
from farm.spelling import unknown

Choice = TypeVar("Choice", bound=str)


class Section:
    """One section's settings. Names and keys match in any letter case."""

    def __init__(self, files: Sequence[Path], name: str, valid_keys: Iterable[str]) -> None:
        source = ", ".join(map(str, files))
        self._where = f"{source}, [{name}]"
        self._values = _inherited(_read_sections(files), name, source)
        valid = {key.lower(): key for key in valid_keys}
        for key in self._values:
            if key not in valid:
                raise self.error(unknown("key", key, valid.values()))

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._values

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self._where}: {message}")

    def choice(self, key: str, choices: Sequence[Choice]) -> Choice:
        text = self._text(key)
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise self.error(unknown(key, text, choices))

    def positive(self, key: str, default: float | None = None) -> float:
        if default is not None and key not in self:
            return default
        value = self._number(key)
        if not 0 < value < math.inf:
            raise self.error(f"{key} is {self._text(key)!r}, but must be a number above 0, such as 0.5.")
        return value

    def whole(self, key: str, default: int, least: int, most: int = 1 << 20) -> int:
        if key not in self:
            return default
        value = self._number(key)
        if not (value.is_integer() and least <= value <= most):
            raise self.error(
                f"{key} is {self._text(key)!r}, but must be a whole number from {least} to {most}."
            )
        return int(value)

    def _text(self, key: str) -> str:
        if key not in self:
            raise self.error(f"{key} is missing.")
        return self._values[key.lower()]

    def _number(self, key: str) -> float:
        try:
            return float(self._text(key))
        except ValueError:
            return math.nan


def _read_sections(files: Sequence[Path]) -> dict[str, dict[str, str]]:
    """The sections of all the files. Later files add to earlier ones and override them, as in Vela."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    for path in files:
        # configparser would take an indented line as more of the value above it.
        lines = (line.strip() for line in read_text(path).splitlines())
        try:
            parser.read_file(lines, source=str(path))
        except configparser.Error as error:
            raise UsageError(f"Not a valid Vela configuration: {' '.join(str(error).split())}") from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _inherited(sections: dict[str, dict[str, str]], name: str, source: str) -> dict[str, str]:
    kind = name.partition(".")[0].lower()
    spelled = {section.lower(): section for section in sections if section.lower().startswith(f"{kind}.")}
    values: dict[str, str] = {}
    visited = set()
    while name:
        if name.lower() in visited:
            raise UsageError(f"{source}: [{name}] inherits from itself.")
        if name.lower() not in spelled:
            raise UsageError(f"{source}: {unknown('section', name, spelled.values())}")
        visited.add(name.lower())
        values = sections[name if name in sections else spelled[name.lower()]] | values
        name = values.pop("inherit", "")
    return values
