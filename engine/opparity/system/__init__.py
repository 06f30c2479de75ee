"""The machine: processes, folders, installed programs and Python environments."""
