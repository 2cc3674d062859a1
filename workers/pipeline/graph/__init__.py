"""A network as plain objects, in no container. Operators go by their TFLite names."""
