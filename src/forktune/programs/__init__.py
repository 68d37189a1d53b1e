"""Tuning any program: its command line, its output, and its process."""
