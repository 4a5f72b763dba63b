"""Measures what a device really reaches."""
