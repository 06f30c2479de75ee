"""What `opparity record` costs in time and in memory."""
