"""Everything that the agent knows about torch, apart from its profiler."""
