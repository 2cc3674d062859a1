"""Check a compiled file without a board: its hazards, its schedule and its results."""
