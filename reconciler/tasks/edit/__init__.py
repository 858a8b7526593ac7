"""The commands that change or print values in a checkout: set, unset, get, fold and merge."""
