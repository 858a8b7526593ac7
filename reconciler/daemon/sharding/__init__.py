"""Shares the clusters among replicas, through Leases."""
