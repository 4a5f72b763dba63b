"""The Unix socket that agents and commands use."""
