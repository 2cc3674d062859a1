"""Rounding to whole units, of a number or of an array."""

from typing import Any

Numbers = Any  # a number, or a numpy array of them


def ceil_divide(size: Numbers, unit: Numbers) -> Numbers:
    return -(-size // unit)


def round_up(size: Numbers, unit: Numbers) -> Numbers:
    return ceil_divide(size, unit) * unit


def round_down(size: Numbers, unit: Numbers) -> Numbers:
    return size // unit * unit
