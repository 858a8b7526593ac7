"""`reconcile init`: a first config, and a first key, for the files that are there."""
