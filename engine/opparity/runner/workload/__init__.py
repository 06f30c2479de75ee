"""A workload in any mode: its batches, its loss, and the calls that it makes to the ops."""
