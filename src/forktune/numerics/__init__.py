"""What schedulers and samplers share: rungs, brackets, caches and numerical models."""
