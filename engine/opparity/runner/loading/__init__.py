"""Loads the user's libraries and Python, and resolves the manifest's ops to callables."""
