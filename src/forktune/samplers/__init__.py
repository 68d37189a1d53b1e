"""The built-in samplers."""

from forktune.core.sampler import Sampler
from forktune.samplers.uniform import RandomSampler

__all__ = ["RandomSampler", "Sampler"]


def default_sampler() -> Sampler:
    return RandomSampler()
