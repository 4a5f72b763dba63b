"""Device and host readings."""
