"""The report: a summary, figures and a table of trials, on one page."""
