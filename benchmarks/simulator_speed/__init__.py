"""The CUDA simulator's two speed targets, each beside its baseline."""
