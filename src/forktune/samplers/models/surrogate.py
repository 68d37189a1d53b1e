"""A Gaussian process for each objective, and the row at which they expect most improvement."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from forktune.numerics.arrays import Array, evenly, mid_ranks, standardised
from forktune.numerics.gp import GaussianProcess, Kernel, Prior, matern_five_halves
from forktune.numerics.improvement import expected_improvement, open_boxes
from forktune.numerics.pareto import non_dominated
from forktune.samplers.models.encoding import Encoding
from forktune.samplers.models.evidence import FAILED, Evidence

_PRIOR = Prior(matern_five_halves, length=0.3, noise=1e-4, noise_deviation=2.5)
_MOST_TRIALS = 200
# Boxes multiply with objectives, so of more than these each trial improves a random few.
_MOST_OBJECTIVES = 3
_MOST_CONSTRAINTS = 8
_MOST_ON_FRONT = {1: 1, 2: 64, 3: 24}
_UNIFORM_DRAWS, _LOCAL_DRAWS, _CLIMBS, _CLIMBERS = 256, 96, 7, 3


def propose(evidence: Evidence, rng: np.random.Generator) -> Array:
    encoding, known = evidence.encoding, evidence.at_most(_MOST_TRIALS)
    tried, pending = known.points(known.rows), known.points(evidence.pending[-_MOST_TRIALS:])
    objectives = np.sort(rng.permutation(known.losses.shape[1])[:_MOST_OBJECTIVES])
    models = [_model(tried, known.losses[:, k], known.reached) for k in objectives]
    if len(pending):
        models = [model.with_pending(pending) for model in models]
    # The means, as a noisy objective's best value is partly luck.
    seen = _predict(models, np.vstack([tried, pending]))[0]
    bounds = [
        _constraint_model(tried, column) for column in known.constraints.T[:_MOST_CONSTRAINTS]
    ]
    feasible = seen[np.append(known.violations == 0, np.full(len(pending), not bounds))]
    front = evenly(feasible[non_dominated(feasible)], _MOST_ON_FRONT[len(models)])
    boxes = open_boxes(front, seen.max(axis=0) + 0.1) if len(front) else None

    def worth(rows: Array) -> Array:
        asked = encoding.as_asked(rows)
        points = known.points(asked)
        gains = 1.0 if boxes is None else expected_improvement(*_predict(models, points), boxes)
        for chance_of_meeting in bounds:
            gains = gains * chance_of_meeting(points)
        return np.asarray(gains / (1 + gains) - evidence.penalties(asked))

    return _climb(encoding, worth, known.rows[known.best_first[: 4 * len(models) ** 2]], rng)


def _constraint_model(inputs: Array, values: Array) -> Callable[[Array], Array]:
    """Return the chance that a constraint is met, as a function (Gardner et al., 2014)."""
    known = ~np.isnan(values)
    if not (finite := values[np.isfinite(values)]).any():
        return lambda points: np.ones(len(points))
    # Large values are damped, since only the sign matters far from the boundary.
    scale = np.median(np.abs(finite[finite != 0]))
    reach = np.abs(finite).max()
    y = np.arcsinh(np.clip(values[known], -reach, reach) / scale)
    centre, spread = y.mean(), y.std() or 1.0
    x, y = inputs[known], (y - centre) / spread
    model = GaussianProcess(x, y, None, _fitted_kernel(x.tobytes(), y.tobytes()))

    def chance(points: Array) -> Array:
        mean, deviation = model.predict(points)
        return np.asarray(ndtr((-centre / spread - mean) / np.maximum(deviation, 1e-9)))

    return chance


def _predict(models: list[GaussianProcess], inputs: Array) -> tuple[Array, Array]:
    means, deviations = np.array([model.predict(inputs) for model in models]).transpose(1, 2, 0)
    return means, deviations


def _model(inputs: Array, losses: Array, reached: Array) -> GaussianProcess:
    """Return a posterior. Its kernel, the slow part, is refitted as trials grow by a tenth."""
    size = len(inputs) - len(inputs) % 2 ** max(len(inputs).bit_length() - 4, 0)
    earlier = _targets(losses[:size], reached[:size])
    kernel = _fitted_kernel(inputs[:size].tobytes(), earlier.tobytes())
    return GaussianProcess(inputs, _targets(losses, reached), None, kernel)


@lru_cache(maxsize=2 * _MOST_OBJECTIVES + _MOST_CONSTRAINTS)
def _fitted_kernel(inputs: bytes, targets: bytes) -> Kernel:
    y = np.frombuffer(targets)
    return GaussianProcess.fit(np.frombuffer(inputs).reshape(len(y), -1), y, None, _PRIOR).kernel


def _targets(losses: Array, reached: Array) -> Array:
    """Return standardised losses, or normal scores of ranks if trials stopped at unlike steps."""
    usable = np.isfinite(losses)
    if len(np.unique(reached[reached != FAILED])) > 1 or len(np.unique(losses[usable])) < 2:
        places = np.unique(-reached, return_inverse=True)[1] + mid_ranks(losses)
        return standardised(ndtri(mid_ranks(places)))
    # Halved, so that no difference overflows.
    halves = np.clip(losses, losses[usable].min(), losses[usable].max()) / 2
    middle = np.median(halves[usable])
    scale = max((middle - halves.min()) or (halves.max() - middle), np.ptp(halves) * 1e-12, 1e-300)
    gaps = (halves - middle) / scale
    # A few terrible values must not flatten the differences among the good ones.
    return standardised(np.where(gaps > 0, np.log1p(np.abs(gaps)), gaps))


def _climb(
    encoding: Encoding, worth: Callable[[Array], Array], best: Array, rng: np.random.Generator
) -> Array:
    """Maximise `worth` by random steps, which serve grids and choices as well as real numbers."""
    best = np.where(np.isnan(best), encoding.uniform(rng, len(best)), best)
    anywhere = encoding.legal(encoding.uniform(rng, _UNIFORM_DRAWS))
    nearby = _neighbours(encoding, np.resize(best, (_UNIFORM_DRAWS, len(encoding))), rng)
    # Climbers from both, or those near the best trials would crowd out the rest.
    starts = [rows[np.argsort(-worth(rows))[:_CLIMBERS]] for rows in (anywhere, nearby)]
    climbers = np.vstack(starts)
    for _ in range(_CLIMBS):
        steps = _neighbours(encoding, np.tile(climbers, (_LOCAL_DRAWS // _CLIMBERS, 1)), rng)
        steps[: len(climbers)] = climbers
        worths = worth(steps).reshape(-1, len(climbers))
        climbers = steps[worths.argmax(axis=0) * len(climbers) + np.arange(len(climbers))]
    return np.asarray(climbers[worths.max(axis=0).argmax()])


def _neighbours(encoding: Encoding, rows: Array, rng: np.random.Generator) -> Array:
    """Return each row with a few columns moved, by a step that may be of any size."""
    moved = rng.random(rows.shape) < rng.uniform(0, min(1, 8 / len(encoding)), (len(rows), 1))
    moved[np.arange(len(rows)), rng.integers(len(encoding), size=len(rows))] = True
    sizes = np.maximum(10 ** rng.uniform(-2.7, -0.5, (len(rows), 1)), encoding.grid_gaps / 2)
    numbers = rows + sizes * rng.standard_normal(rows.shape)
    others = np.where(encoding.numeric, numbers, encoding.uniform(rng, len(rows)))
    return encoding.legal(np.where(moved, others, rows))
