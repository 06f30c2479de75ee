"""`opparity demo`."""
