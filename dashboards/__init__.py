"""Grafana dashboards and Prometheus rules, made from the catalogue."""
