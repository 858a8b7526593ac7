"""`reconcile rekey` and `reconcile audit`: who can read each value, and who once could."""
