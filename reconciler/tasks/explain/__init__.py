"""`reconcile explain`: says why a Secret is on a cluster, or is not."""
