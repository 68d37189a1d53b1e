"""Every warning and finding: its code, the checks that raise it, and its one route out."""
