"""A run's progress on the terminal."""
