"""The benchmark of false alarms on Paddle's own kernels."""
