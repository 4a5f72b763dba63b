"""Coverage-guided fuzzing of the readers and the wire format. `make fuzz` runs it."""
