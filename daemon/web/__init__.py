"""HTTP: the metrics, the pages and the API."""
