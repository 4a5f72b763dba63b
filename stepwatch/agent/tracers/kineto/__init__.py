"""Windows through torch's own profiler, on the CPU and on NVIDIA's GPUs."""
