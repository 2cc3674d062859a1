"""From plans to a compiled file: steps, addresses, transfers, commands and the container."""
