"""The groups of operations that make up `farm.Farm`."""
