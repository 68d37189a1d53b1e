"""One call of `Study.run`, as its driver sees it: options, limits, listeners and the summary."""
