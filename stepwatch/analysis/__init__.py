"""Traces and timers in, ledger and findings out. Pure functions that import no other part."""
