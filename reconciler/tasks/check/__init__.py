"""`reconcile check`: finds errors in a repo without a cluster."""
