"""Numerical models that schedulers and samplers share. They load NumPy and SciPy."""
