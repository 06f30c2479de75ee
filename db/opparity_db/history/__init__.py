"""Queries across a project's commits, branches and stored results."""
