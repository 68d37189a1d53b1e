"""The report, served live."""
