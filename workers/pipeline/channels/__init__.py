"""Finds the channels of a model that are provably constant or unread, and removes them exactly."""
