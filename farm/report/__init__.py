"""Stored results as tables and HTML pages."""
