"""Running a compiled file on the user's data, and scoring it beside its source model."""
