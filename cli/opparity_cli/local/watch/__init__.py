"""`opparity check --watch`."""
