"""Manifests, stored runs, and comparisons between them."""
