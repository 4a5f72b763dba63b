"""When a process gets a profiler window, and when it gets none."""
