"""ExecuTorch's .pte files, read and rewritten with neither ExecuTorch nor PyTorch."""
