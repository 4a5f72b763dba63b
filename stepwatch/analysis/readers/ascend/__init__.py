"""Ascend's profiles."""
