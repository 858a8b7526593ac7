"""Moves a commit through waves of clusters, and stops it where it makes workloads unhealthy."""
