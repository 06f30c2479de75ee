"""Backs up and restores the database, the artifacts and the generated keys."""
