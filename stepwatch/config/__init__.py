"""Reading settings, for the daemon and for the generator of rules."""
