"""Finds what changed between two commits: verdicts, bits, speed and the checks themselves."""
