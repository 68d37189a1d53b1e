"""One call of `Study.run`: its limits, lease, listeners and summary, and where it trains."""
