"""A TFLite model: read, check, edit, write."""
