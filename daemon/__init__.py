"""The node daemon: settings, devices, workloads, windows, history and HTTP."""
