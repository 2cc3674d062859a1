"""The control plane: requests, the store, the scheduler and the command line."""
