"""The one adapter to Vela, and the lifting of its command streams."""
