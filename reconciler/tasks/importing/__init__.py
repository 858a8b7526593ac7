"""`reconcile import`: writes live Secrets to encrypted files."""
