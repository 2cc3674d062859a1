"""Calibrates the estimate of CPU operators."""
