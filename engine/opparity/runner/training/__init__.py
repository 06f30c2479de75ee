"""The tasks of a training check: train, shadow, step test, save and evaluate."""
