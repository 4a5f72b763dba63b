"""The node and its processes: what they use, and whose they are."""
