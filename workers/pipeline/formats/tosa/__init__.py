"""TOSA graphs: what is in one, and the two edits that we make."""
