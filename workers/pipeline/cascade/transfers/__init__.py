"""The DMAs of a sequence: which weights and tables are copied, where to, and when."""
