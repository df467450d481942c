"""The worker process, progress reporting and dependency checks."""
