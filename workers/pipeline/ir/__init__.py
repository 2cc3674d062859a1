"""A network as Parts over whole tensors, lifted from command streams, and exact rewrites of it."""
