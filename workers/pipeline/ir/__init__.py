"""A network as Parts over whole tensors, lifted from command streams."""
