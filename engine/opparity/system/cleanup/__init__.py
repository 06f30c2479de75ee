"""Temporary folders and started programs that do not outlast this process, however it ends."""
