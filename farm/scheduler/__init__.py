"""Keeping work moving: wake-ups, expired leases, schedules, and waiting for a batch."""
