"""What this machine offers a job: devices, runtimes, a sandbox and disk space."""
