"""The arithmetic behind the samplers. It needs NumPy, so it loads on first use."""
