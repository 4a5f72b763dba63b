"""HTML: the daemon's pages, and reports as one file."""
