"""One step of differential evolution.

Storn and Price, "Differential Evolution: A Simple and Efficient Heuristic for Global Optimization
over Continuous Spaces", 1997.
"""

import numpy as np

from forktune.numerics.arrays import Array
from forktune.samplers.models.evidence import Evidence

# A child may have been tried, or lie among failures, so the first that does not is taken.
_CHILDREN = 8


def breed(
    evidence: Evidence,
    population: list[int],
    parents: list[int],
    mutation: float,
    crossover: float,
    rng: np.random.Generator,
) -> Array:
    """Return a child of these trials. Random genes stand in for those that they lack."""
    encoding = evidence.encoding
    shape = (_CHILDREN, len(encoding))
    (targets,) = _genes(evidence, population, 1, rng)
    base, one, other = _genes(evidence, parents, 3, rng)
    mutants = base + mutation * (one - other)
    mutants = np.where((mutants < 0) | (mutants >= 1), rng.random(shape), mutants)
    crossed = rng.random(shape) < crossover
    crossed[np.arange(_CHILDREN), rng.integers(len(encoding), size=_CHILDREN)] = True
    genes = np.where(crossed, mutants, targets)
    children = encoding.legal(np.where(encoding.numeric, genes, np.floor(genes * encoding.choices)))
    return np.asarray(children[evidence.penalties(encoding.as_asked(children)).argmin()])


def _genes(evidence: Evidence, trials: list[int], count: int, rng: np.random.Generator) -> Array:
    """Return `count` distinct trials for each child, with numbers and choices both in [0, 1)."""
    encoding, rows = evidence.encoding, evidence.rows[np.isin(evidence.trials, trials)]
    rows = np.vstack([rows, np.full((max(count - len(rows), 0), len(encoding)), np.nan)])
    picked = rows[rng.random((len(rows), _CHILDREN)).argsort(axis=0)[:count]]
    jitter = rng.random(picked.shape)
    places = np.where(encoding.numeric, picked, (picked + jitter) / np.maximum(encoding.choices, 1))
    return np.where(np.isnan(places), jitter, places)
