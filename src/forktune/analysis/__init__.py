"""Questions about a stored study, answered from its log alone."""
