"""Running an objective, in the caller's process or in a worker process."""
