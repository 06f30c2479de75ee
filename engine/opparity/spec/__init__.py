"""What is to be checked, as plain dataclasses that both the engine and the runner read."""
