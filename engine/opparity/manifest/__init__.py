"""Reads and validates opparity.toml, and plans the checks that it asks for."""
