"""Keeps the latest report of each cluster, and its metrics."""
