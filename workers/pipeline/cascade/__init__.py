"""The search for schedules: stripes, rolling buffers, block configs and where the weights sit."""
