"""Tokens, repository credentials, and the encryption of stored secrets."""
