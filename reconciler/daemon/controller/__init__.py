"""One worker for each cluster, and the watches that wake it."""
