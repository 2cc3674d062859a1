"""Frozen values shared by the control plane and the compiler. They all encode as JSON with msgspec."""
