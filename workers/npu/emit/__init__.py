"""Kernels and DMAs to the command words of a U55 or U65, with the waits that they need."""
