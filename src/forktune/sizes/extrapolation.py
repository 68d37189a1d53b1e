"""Making a `Forecast` from a study."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from forktune.core import checks
from forktune.core.compound import all_as_given
from forktune.core.errors import InvalidArgumentError, NoResultError
from forktune.core.sizes import Size, checked_size, distinct, require_same_keys, show_size
from forktune.core.view import StudyView
from forktune.core.wording import count
from forktune.numerics.arrays import Array, default_float_errors, evenly
from forktune.sizes.axes import Number
from forktune.sizes.design import Designer, likely_best
from forktune.sizes.evidence import sign_of, sweep_of
from forktune.sizes.fit import Fit
from forktune.sizes.forecast import Forecast, brief
from forktune.sizes.levels import likely_levels
from forktune.sizes.posterior import draws_allowing_stillness, safest_places

_MOST_FITTED = 400
_FEWEST_A_SIZE = 2
# How far a best value strays from its power law, in its logarithm, for each factor of e beyond
# the sizes that were trained.
_BEND = 0.06
_SURE, _SMALL_MOVE = 0.9, 0.3
# Below this steepness over its range, a number costs under a third of a unit even at its ends.
_FLAT = 1.6
_STILL, _UNIMPORTANT = "does not move with size", "matters little"


class Optimum(NamedTuple):
    """A number's best value at one size, with its interval."""

    best: float
    low: float
    high: float


def extrapolate(view: StudyView, size: object = None, confidence: object = 0.9) -> "Extrapolation":
    """Copy what is needed of the study. The slow work is left to `Extrapolation.forecast`."""
    if not 0 < (level := checks.finite("confidence", confidence)) < 1:
        raise checks.refuse("confidence", "between 0 and 1", confidence)
    if not (usual := view.settings.any_size):
        raise NoResultError(
            f"Study {view.name!r} has no sizes, so there is no trend to extrapolate. Make one with "
            "sizes= and target=."
        )
    if size is None and not view.settings.target:
        raise InvalidArgumentError(
            f"Study {view.name!r} has no target, so say which size is meant."
        )
    aim = checked_size("size", view.settings.target if size is None else size)
    require_same_keys("size", aim, usual)
    return Extrapolation(view, {key: aim[key] for key in usual}, level)


class Extrapolation:
    """One model of all of a study's sizes, and what it says of `aim`."""

    @default_float_errors()
    def __init__(self, view: StudyView, aim: Size, confidence: float) -> None:
        known = distinct([*view.settings.sizes, *(trial.size for trial in view.trials)])
        others = [{key: size[key] for key in aim} for size in known if size != aim]
        # A size that is not there, to say what adding one would do.
        self._halfway = [] if not others else [_between(others[-1], aim)]
        self._halfway = [size for size in self._halfway if size not in [*others, aim]]
        self.sizes, self._confidence = [*others, *self._halfway, aim], confidence
        self.sweep, self._sign = sweep_of(view, self.sizes), sign_of(view)
        self._rng = np.random.default_rng(view.rng(0, "extrapolate").getrandbits(64))
        self._aim = len(self.sizes) - 1
        self.trained: list[int] = np.flatnonzero(self.sweep.counts).tolist()
        self._require_evidence(view.name)

    @default_float_errors()
    def forecast(self) -> Forecast:
        axes, row = self.sweep.axes, self._best_row
        params = axes.params(row)
        numbers = {i: axis for i, axis in enumerate(axes.numbers.values()) if axis.name in params}
        optima = self.optima(self._aim)
        intervals = {}
        for axis in numbers.values():
            _, low, high = optima[axis.name]
            value = float(params[axis.name])  # type: ignore[arg-type]
            intervals[axis.name] = (min(low, value), max(high, value))
        low, value, high = sorted(self._sign * self._quantiles(self._likely_losses()))
        trends = {axis.name: self._trend(index) for index, axis in numbers.items()}
        return Forecast(
            size=dict(self.sizes[-1]),
            params=all_as_given(params),
            intervals=intervals,
            exponents={axis.name: self._exponents(index, axis) for index, axis in numbers.items()},
            value=float(value),
            value_interval=(float(low), float(high)),
            confidence=self._confidence,
            trials=len(self.sweep),
            trends={name: trends.get(name) or self._chance_of(name) for name in params},
            notes=(*self._stillness(trends), *self._cautions(numbers), *self._narrowing()),
        )

    @default_float_errors()
    def optima(self, size: int) -> dict[str, Optimum]:
        """Return each number's optimum at one of `sizes`, under the forecast's choices."""
        spans = self._quantiles(np.clip(self._bottoms(size), *self._ends(size))).T
        return {
            axis.name: Optimum(*map(axis.exact, (middle, low, high)))
            for axis, (low, middle, high) in zip(
                self.sweep.axes.numbers.values(), spans, strict=True
            )
        }

    def _require_evidence(self, name: str) -> None:
        counts, needed = self.sweep.counts, len(self.sweep.axes.all) + 4
        if (counts >= _FEWEST_A_SIZE).sum() < 2 or counts.sum() < needed:
            have = "; ".join(f"{counts[i]} at {show_size(self.sizes[i])}" for i in self.trained[:6])
            raise NoResultError(
                f"Study {name!r} has too few results to extrapolate: {have or 'none'}. It takes "
                f"{needed}, with at least {_FEWEST_A_SIZE} at each of two sizes. Run it further."
            )
        if not (self.sweep.losses > self.sweep.least[self.sweep.sizes]).any():
            raise NoResultError(
                f"In study {name!r} all trials of a size score the same, so no values are the best."
            )

    @cached_property
    def _fit(self) -> Fit:
        return Fit(self.sweep.thinned(_MOST_FITTED))

    @cached_property
    def _draws(self) -> Array:
        return draws_allowing_stillness(self._fit, self._rng)

    @cached_property
    def _choices(self) -> Array:
        """The best row by the mean of the draws, and then by each of them."""
        draws = np.vstack([self._draws.mean(axis=0), self._draws])
        return likely_best(self._fit, draws, self._aim, self._rng)

    @cached_property
    def _best_row(self) -> Array:
        axes, row, size = self.sweep.axes, self._choices[0], self._aim
        ends = self._ends(size)
        places = safest_places(self._fit, row, self._bottoms(size), ends, size, self._rng)
        return np.asarray(axes.with_places(row, places[None])[0])

    @cached_property
    def _bends(self) -> Array:
        half = self._rng.standard_normal((len(self._draws) // 2, len(self.sweep.axes.numbers)))
        return _BEND * np.vstack([half, -half])

    def _bottoms(self, size: int) -> Array:
        bowl, logs = self._fit.bowl, self.sweep.log_sizes
        beyond = np.linalg.norm(logs[self.trained] - logs[size], axis=1).min()
        bottoms = bowl.bottom(self._draws, bowl.points(self._choices[:1], size))
        return np.asarray(bottoms + beyond * self._bends)

    def _ends(self, size: int) -> Array:
        """Return the ranges. What an imported sweep happened to try moves along with the best."""
        axes = self.sweep.axes
        moved = (self._bottoms(size) - self._bottoms(self.trained[0])).mean(axis=0)
        is_open = np.array([axis.is_open for axis in axes.numbers.values()], bool)
        return np.asarray(axes.ends + is_open * np.array([moved.clip(max=0), moved.clip(min=0)]))

    def _quantiles(self, draws: Array) -> Array:
        tail = (1 - self._confidence) / 2
        return np.asarray(np.quantile(draws, [tail, 0.5, 1 - tail], axis=0))

    def _likely_losses(self) -> Array:
        fit, sweep = self._fit, self.sweep
        levels = []
        for size in self.trained:
            # The fit is exact only near the trials, so no size is put far below its own best.
            point = fit.bowl.points(self._choices[:1], size)
            level = fit.bowl.level(self._draws, point)
            bottom = fit.bowl.bottom(fit.weights, point)
            gaps = (np.clip(bottom, *self._ends(size)) - bottom) * point.asked
            rise = fit.bowl.rise(fit.weights, point, gaps)
            levels.append(sweep.least[size] + fit.unit * np.clip(level + rise, -3, 3))
        logs = sweep.log_sizes
        losses = likely_levels(logs[self.trained], np.array(levels).T, logs[-1], self._rng)
        if sweep.is_log:
            return np.asarray(np.exp(losses))
        # Scores that have all been on one side of 0, or of 1, stay there.
        scores = self._sign * sweep.losses[~np.isnan(sweep.losses)]
        low, high = (0 if scores.min() >= 0 else -np.inf), np.inf
        high = next((top for top in (0, 1, 100) if top / 10 <= scores.max() <= top), high)
        inside = losses[(self._sign * losses >= low) & (self._sign * losses <= high)]
        return inside if len(inside) >= 20 else self._sign * np.clip(self._sign * losses, low, high)

    def _exponents(self, index: int, axis: Number) -> dict[str, float]:
        bowl = self._fit.bowl
        slopes = bowl.exponents(self._draws.mean(axis=0))[:, index]
        if not axis.log:
            place = float(np.mean([self._bottoms(size)[:, index].mean() for size in self.trained]))
            value = abs(axis.exact(float(np.clip(place, *axis.ends))))
            slopes = (
                slopes * (axis.exact(1) - axis.exact(0)) / max(value, (axis.high - axis.low) / 20)
            )
        return dict(zip(self.sizes[-1], slopes.tolist(), strict=True))

    def _trend(self, index: int) -> str:
        fit, logs = self._fit, self.sweep.log_sizes
        largest, smallest = self.trained[-1], self.trained[0]
        point = fit.bowl.points(self._choices[:1], largest)
        steepness = fit.bowl.steepness(fit.weights, point)[0, index]
        if steepness * fit.bowl.widths[index] < _FLAT:
            return _UNIMPORTANT
        end = self._aim if self._aim != smallest else largest
        moves = fit.bowl.exponents(self._draws)[:, :, index] * (logs[end] - logs[smallest])
        start = self._bottoms(smallest)[:, index]
        ends = self._ends(end)[:, index]
        moved = np.clip(start + moves.sum(axis=1), *ends) - np.clip(start, *ends)
        moved *= np.sign(logs[end].sum() - logs[smallest].sum()) or 1
        for verb, sign in (("rises", 1), ("falls", -1)):
            if (sign * moved > _SMALL_MOVE / 2).mean() >= _SURE:
                pushes = np.abs(moves.mean(axis=0))
                keys = [
                    key for key, push in zip(self.sizes[-1], pushes, strict=True) if push > 0.15
                ]
                is_plain = len(keys) == 1 and self._keys_vary_apart
                return f"{verb} with {keys[0] if is_plain else 'size'}"
        return _STILL if (np.abs(moved) < _SMALL_MOVE).mean() >= 0.5 else "no clear trend yet"

    @cached_property
    def _keys_vary_apart(self) -> bool:
        logs = self.sweep.log_sizes[self.trained]
        return bool(np.linalg.matrix_rank(logs - logs.mean(axis=0), tol=0.2) == logs.shape[1])

    def _chance_of(self, name: str) -> str:
        column = next(i for i, axis in self.sweep.axes.choices.items() if axis.name == name)
        asked = self._choices[1:, column][~np.isnan(self._choices[1:, column])]
        chance = (asked == self._choices[0, column]).mean() if len(asked) else 0
        return f"best, with a chance of {100 * chance:.0f}%"

    def _stillness(self, trends: dict[str, str]) -> Iterator[str]:
        if _STILL in trends.values() and {*trends.values()} <= {_STILL, _UNIMPORTANT}:
            yield "Nothing moves with size, as under muP, so the best values carry over."

    def _cautions(self, numbers: dict[int, Number]) -> Iterator[str]:
        bottoms, (low, high) = self._bottoms(self._aim), self._ends(self._aim)
        for index, axis in numbers.items():
            for side, end, sign in (("below", low[index], -1), ("above", high[index], 1)):
                is_beyond = (sign * (bottoms[:, index] - end) > 0).mean() > 2 / 3
                if is_beyond and axis.exact(end) and self._trend(index) != _UNIMPORTANT:
                    bound = brief(axis.value(end))
                    yield f"The best {axis.name} may lie {side} {bound}. Widen its range."
        for key, value in self.sizes[-1].items():
            tried = {self.sizes[size][key] for size in self.trained}
            if len(tried) == 1 and value not in tried:
                yield f"Every trial had {key}={tried.pop()}, so its effect is a guess. Vary it."

    def _narrowing(self) -> Iterator[str]:
        designer, known = Designer(self._fit, self._rng), self._aim - len(self._halfway)
        offers = [designer.offer(size) for size in evenly(np.arange(known), 12)]
        if not offers:
            return
        best = max(offers, key=lambda offer: offer.gains[-1])
        words = f"{count(len(best.gains), 'more trial')} at {show_size(self.sizes[best.size])}"
        words += f" would narrow it by about {_narrowed(best.gains[-1])}"
        if self._halfway and (gain := designer.offer(known).gains[-1]) > 1.2 * best.gains[-1]:
            words += f", and at a new size of {show_size(self.sizes[known])} by {_narrowed(gain)}"
        yield f"{words}."


def _between(one: Size, other: Size) -> Size:
    middle = {key: float(f"{(one[key] * other[key]) ** 0.5:.2g}") for key in one}
    return {key: round(x) if isinstance(one[key], int) else x for key, x in middle.items()}


def _narrowed(gain: float) -> str:
    return f"{max(100 * (1 - max(1 - gain, 0) ** 0.5), 1):.0f}%"
