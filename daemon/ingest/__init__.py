"""A window's way from the socket to the store."""
