"""Several models that take turns in one arena, under one pair of limits."""
