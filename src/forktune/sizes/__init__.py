"""Tuning at small sizes, to forecast the best values at a large one."""
