"""Faults in a command stream that running it in order cannot show. Nothing here comes from the emitter."""
