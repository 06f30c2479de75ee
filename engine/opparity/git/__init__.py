"""Runs git, and exports a commit's files with its submodules, ready to be checked."""
