"""Estimated cycles of command streams, from Arm's figures for the hardware."""
