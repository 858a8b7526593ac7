"""`reconcile diff`: predicts what a commit changes on each cluster."""
