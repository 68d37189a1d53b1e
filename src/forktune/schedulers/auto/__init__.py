"""`Auto`: a forecast of each curve, a policy and a budget to act on it, forks, and a sampler."""
