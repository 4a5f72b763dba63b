"""The processes that the daemon watches, and its verdict on each."""
