"""The built-in samplers."""

from typing import TYPE_CHECKING

from forktune.core.events import Source
from forktune.core.sampler import Sampler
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

if TYPE_CHECKING:
    from forktune.schedulers.auto.sampler import AutoSampler
else:

    def __getattr__(name: str) -> type[Sampler]:
        """`AutoSampler` is part of `Auto`, which builds on this package, so it loads when used."""
        if name != "AutoSampler":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from forktune.schedulers.auto.sampler import AutoSampler

        return AutoSampler


def default_sampler() -> Sampler:
    return TpeSampler()
