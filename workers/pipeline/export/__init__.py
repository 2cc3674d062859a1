"""What firmware needs to know about a compiled file, and the file in other formats."""
