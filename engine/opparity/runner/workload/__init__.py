"""The parts of a workload that all modes share: its batches, its loss, and its calls of the ops."""
