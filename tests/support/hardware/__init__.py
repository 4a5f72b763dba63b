"""Doubles of the drivers and of the kernel's files."""
