"""The Ethos-U hardware: commands, memories, hazards, cost and a simulator."""
