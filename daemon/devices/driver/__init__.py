"""A vendor's driver runs in a child process, since it can hang or crash."""
