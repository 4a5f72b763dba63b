"""From a timeline to figures."""
