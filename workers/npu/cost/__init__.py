"""Estimated cycles of U55 and U65 command streams, by Arm's formulas. Nothing here is fitted or measured."""
