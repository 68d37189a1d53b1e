"""Output for terminals and other programs: progress, tables, exports and data frames."""
