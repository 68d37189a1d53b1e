"""The next trial of a study with sizes: which size, which values, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import to_builtins

from forktune.core.checks import Scalar
from forktune.core.engine.cooldown import trunks_for
from forktune.core.sizes import HORIZON, Size, distinct, show_size, size_key
from forktune.core.view import StudyView
from forktune.core.wording import count
from forktune.numerics.arrays import Array, default_float_errors, evenly
from forktune.sizes.design import Designer, Offer
from forktune.sizes.evidence import sweep_of
from forktune.sizes.fit import Fit
from forktune.sizes.prices import Prices, prices_of
from forktune.sizes.sweep import Sweep

# Spread trials beyond one for each parameter, unless they would take this share of the limit.
_OPENING, _OPENING_SHARE = 4, 0.35
_FEWEST_A_SIZE = 3
# Every trial takes this share of the limit besides its cost, or the cheapest would never end.
_OVERHEAD = 0.002
# A little under 1, as a law is surer near the target than the model takes it to be.
_THRIFT = 0.85
# What is left of the worth of a trial that has been trained before.
_REPEAT = 1e-6
_MOST_FITTED, _MOST_SIZES = 140, 12


class Branch(NamedTuple):
    """Values that a trunk has trained, and the share of a trial that is left after it."""

    params: Mapping[str, Scalar]
    share: float


class Bid(NamedTuple):
    """The share of the doubt that one trial would remove, for a share of the limit."""

    gain: float
    price: float
    size: int
    params: Mapping[str, Scalar]


@dataclass(frozen=True)
class Situation:
    """A copy of all that the choice rests on, so that it can be made outside the study's lock."""

    # The last is the one to forecast.
    sizes: list[Size]
    # The indexes of those that may be trained.
    allowed: list[int]
    sweep: Sweep
    prices: Prices
    pending: Sequence[tuple[int, Mapping[str, Scalar]]]
    branches: dict[int, list[Branch]]
    seed: int

    @classmethod
    @default_float_errors()
    def of(cls, study: StudyView) -> Self:
        listed = study.settings.sizes_to_train
        aim = study.settings.target or min(listed, key=size_key)
        known = distinct([*listed, *(trial.size for trial in study.trials)])
        sizes = [*(size for size in known if size != aim), aim]
        allowed = [index for index, size in enumerate(sizes) if size in listed]
        pending = [(sizes.index(t.size), {**t.proposed, **t.params}) for t in study.in_flight()]
        return cls(
            sizes,
            allowed,
            sweep_of(study, sizes),
            prices_of(study, sizes),
            pending,
            {index: _branches(study, sizes[index]) for index in allowed},
            study.rng(len(study.trials), "size").getrandbits(64),
        )

    def opening(self) -> dict[str, Any] | None:
        """Return a trial for the sampler to spread, while there is too little to fit."""
        sweep, results = self.sweep, self.sweep.counts.sum()
        started = len(sweep) + len(self.pending)
        wanted = 0 if self.prices.spent > _OPENING_SHARE else len(sweep.axes.all) + _OPENING
        if sweep.axes.all and results >= _FEWEST_A_SIZE and started >= wanted:
            return None
        tried = np.bincount(sweep.sizes, minlength=len(self.sizes))
        is_hopeless = (sweep.counts == 0) & (tried > _OPENING)
        size = min(self.allowed, key=lambda index: (is_hopeless[index], self.prices.shares[index]))
        reason = "It is the cheapest that works, and too few trials have ended to fit a model."
        if self.prices.spent >= 0.5 and results and (others := self._others_than([size])):
            size = min(others, key=self.prices.shares.__getitem__)
            reason = "Half of the limit is spent, and a forecast needs a second size."
        return {"size": self.sizes[size], "reason": reason, "proposed": {}}

    @default_float_errors()
    def choose(self) -> dict[str, Any]:
        fit = Fit(self.sweep.thinned(_MOST_FITTED))
        rng, axes = np.random.default_rng(self.seed), self.sweep.axes
        pending = [(size, params) for size, params in self.pending if params]
        rows, at = axes.rows([params for _, params in pending]), [size for size, _ in pending]
        designer = Designer(fit, rng, fit.bowl.points(rows, np.array(at, int)))
        # The trials that the fit leaves out have said much of what a new one would.
        worth = self._chances() * ((fit.sweep.counts + 1) / (self.sweep.counts + 1)) ** 2
        bids = []
        for size in self._candidates():
            price, branches = self.prices.shares[size], self.branches[size]
            offer = designer.offer(size)
            gain = worth[size] * self._gain(offer) * (_REPEAT if self._repeats(offer) else 1)
            bids.append(Bid(gain, price + _OVERHEAD, size, axes.params(offer.rows[0])))
            if branches:
                offer = designer.offer(size, axes.rows([each.params for each in branches]))
                params, share = branches[offer.picked[0]]
                gain = worth[size] * self._gain(offer)
                bids.append(Bid(gain, share * price + _OVERHEAD, size, params))
        bids.sort(key=lambda bid: -bid.gain / bid.price**_THRIFT)
        params = to_builtins(bids[0].params)
        return {"size": self.sizes[bids[0].size], "reason": self._why(bids), "proposed": params}

    def _repeats(self, offer: Offer) -> bool:
        tried = self.sweep.rows[self.sweep.sizes == offer.size]
        return self.sweep.axes.are_few and offer.rows[0].tobytes() in map(np.ndarray.tobytes, tried)

    def _gain(self, offer: Offer) -> float:
        """Return the most that a trial gains on average, over as many as the limit allows."""
        gains = offer.gains[: int(np.clip(self.prices.room[offer.size], 1, len(offer.gains)))]
        return float((gains / np.arange(1, len(gains) + 1)).max())

    def _candidates(self) -> list[int]:
        shares, room = self.prices.shares, self.prices.room
        affordable = [index for index in self.allowed if room[index] >= 1]
        found = affordable or [min(self.allowed, key=shares.__getitem__)]
        known = np.flatnonzero(self._started() >= _FEWEST_A_SIZE).tolist()
        if len(known) < 2 and self.prices.spent >= 0.5:
            found = [index for index in self._others_than(known) if index in found] or found
            found = [index for index in found if self._started()[index]] or found
        return evenly(np.array(sorted(found, key=shares.__getitem__)), _MOST_SIZES).tolist()  # type: ignore[no-any-return]

    def _others_than(self, sizes: list[int]) -> list[int]:
        return [index for index in self.allowed if index not in sizes]

    def _started(self) -> Array:
        pending = np.array([size for size, _ in self.pending], int)
        return self.sweep.counts + np.bincount(pending, minlength=len(self.sizes))

    def _chances(self) -> Array:
        """Return, for each size, a weight that falls as its trials fail, as for lack of memory."""
        tried = np.bincount(self.sweep.sizes, minlength=len(self.sizes))
        return np.asarray(np.minimum(1.5 * (self.sweep.counts + 1) / (tried + 1), 1) ** 3)

    def _why(self, bids: list[Bid]) -> str:
        best = bids[0]
        reason = (
            f"After {count(len(self.sweep), 'trial')}, one here promised most for its cost: to "
            f"remove {100 * best.gain:.2g}% of the doubt about the best values at "
            f"{show_size(self.sizes[-1])}."
        )
        if other := next((bid for bid in bids if bid.size != best.size), None):
            reason += (
                f" Next came {show_size(self.sizes[other.size])}, with {100 * other.gain:.2g}% at "
                f"{other.price / best.price:.2g} times the price."
            )
        return reason


def _branches(study: StudyView, size: Size) -> list[Branch]:
    if not (trunks := list(trunks_for(study, size))):
        return []
    done = [trial.params or trial.proposed for trial in study.trials if trial.size == size]
    found = [Branch(dict(trial.params), 1 - step / size[HORIZON]) for trial, step in trunks]
    return sorted((each for each in found if each.params not in done), key=lambda each: each.share)
