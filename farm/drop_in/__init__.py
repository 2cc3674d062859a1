"""Standing in for the `vela` command: its flags, its file names and its tables."""
