"""Nsight Systems' reports."""
