"""`farm serve`: read-only pages on the store."""
