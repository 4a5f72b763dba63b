"""`stepwatch report`: who wasted most, from Prometheus."""
