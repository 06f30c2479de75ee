"""This folder goes first on the PYTHONPATH of a recorded command, so it holds nothing else."""
