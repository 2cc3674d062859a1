"""The programs that run a compiled model on a device: `COMMAND FOLDER`, as docs/boards.md describes."""
