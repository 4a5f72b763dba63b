"""Grafana's JSON."""
