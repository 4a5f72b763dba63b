"""Counting and timing steps, for any framework."""
