"""A Schedule to a compiled file: linking, emitting and packaging. No choice is made here."""
