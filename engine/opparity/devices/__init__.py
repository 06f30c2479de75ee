"""The kinds of device that a check can run on."""
