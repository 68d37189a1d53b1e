"""The built-in samplers."""

from forktune.core.sampler import Sampler
from forktune.samplers.auto import AutoSampler
from forktune.samplers.dehb import DehbSampler
from forktune.samplers.gp import GpSampler
from forktune.samplers.grid import GridSampler
from forktune.samplers.sobol import SobolSampler
from forktune.samplers.tpe import TpeSampler
from forktune.samplers.uniform import RandomSampler

__all__ = [
    "AutoSampler",
    "DehbSampler",
    "GpSampler",
    "GridSampler",
    "RandomSampler",
    "Sampler",
    "SobolSampler",
    "TpeSampler",
]


def default_sampler() -> Sampler:
    return TpeSampler()
