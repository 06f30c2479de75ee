"""Removes temporary folders and kills started programs, however this process ends."""
