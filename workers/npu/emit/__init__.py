"""Kernels and DMAs to command words, with the waits that they need. A `Family` puts these parts together."""
