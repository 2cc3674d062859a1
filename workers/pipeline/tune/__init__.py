"""`farm tune`, as stages that each take and give plain values, so that any worker can run any of them."""
