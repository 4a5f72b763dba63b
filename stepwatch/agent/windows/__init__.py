"""When a profiler window opens and closes."""
