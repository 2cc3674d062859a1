"""Weight and scale streams: what they hold, and how to write them again."""
