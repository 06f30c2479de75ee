"""Runs one job, from its claim to its stored result. run.py is the place to start."""
