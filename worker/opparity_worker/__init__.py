"""The worker, which runs jobs: it claims one, calls the engine, and stores the result."""
