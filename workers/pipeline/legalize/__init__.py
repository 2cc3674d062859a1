"""Exact rewrites of what Regor refuses into what it takes."""
