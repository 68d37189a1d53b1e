"""The built-in samplers."""

from forktune.core.events import Source
from forktune.core.sampler import Sampler
from forktune.samplers.auto import AutoSampler
from forktune.samplers.dehb import DehbSampler
from forktune.samplers.gp import GpSampler
from forktune.samplers.grid import GridSampler
from forktune.samplers.random_search import RandomSampler
from forktune.samplers.sobol import SobolSampler
from forktune.samplers.tpe import TpeSampler

__all__ = [
    "AutoSampler",
    "DehbSampler",
    "GpSampler",
    "GridSampler",
    "RandomSampler",
    "Sampler",
    "SobolSampler",
    "Source",
    "TpeSampler",
]

# By the name that the log stores.
BUILT_IN: dict[str, type[Sampler]] = {
    kind.stored_name: kind
    for kind in (
        AutoSampler,
        DehbSampler,
        GpSampler,
        GridSampler,
        RandomSampler,
        SobolSampler,
        TpeSampler,
    )
}


def default_sampler() -> Sampler:
    return TpeSampler()
