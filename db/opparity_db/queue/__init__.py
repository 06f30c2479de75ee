"""The job queue: creating jobs, their states, approvals and the workers that take them."""
