"""Containers: the ways in and out of the compiler."""
