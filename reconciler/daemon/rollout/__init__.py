"""Runs the rollout gate in the daemon, and watches the clusters of the waves in progress."""
