"""What firmware needs to know about a compiled file, and values to test it with."""
