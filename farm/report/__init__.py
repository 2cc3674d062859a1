"""Stored results as tables, HTML pages and firmware sources."""
