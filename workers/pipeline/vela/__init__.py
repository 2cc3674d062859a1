"""The one adapter to Vela: run it, read its tables, and mend its files."""
