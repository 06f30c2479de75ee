"""Background tasks of the server and the workers: requeue lost jobs, and remove old files."""
