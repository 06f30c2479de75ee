"""Training checks: a workload is trained on two sides, and the runs are compared."""
