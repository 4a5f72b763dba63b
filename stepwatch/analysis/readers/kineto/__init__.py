"""torch.profiler's exports."""
