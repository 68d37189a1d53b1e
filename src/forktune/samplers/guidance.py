"""Drawing near what the user already knows: their defaults, and their earlier studies.

Each is a guide. A trial follows one of them or none, by chance. A guide is followed less the more
often it has been, and the worse its trials have ranked, so bad knowledge soon costs nothing. After
PriorBand (Mallik et al., 2023) and the weighting of sources by Feurer et al. (2018).
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from random import Random
from typing import cast

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Source
from forktune.core.ranking import Ranking
from forktune.core.records import TrialView
from forktune.core.space import Numeric, Space
from forktune.core.view import StudyView
from forktune.core.wording import Caution
from forktune.numerics.readings import readings, rungs_below

DEFAULTS = "the defaults"

# How much likelier a guide is than none, at first. The sources share theirs.
_ODDS_OF_DEFAULTS, _ODDS_OF_SOURCES, _MOST_ODDS = 1.0, 4.0, 6.0
# A guide's odds have halved once it was followed this often.
_HALVED_AFTER = 12
# A trial's merit falls by e for each such share of the trials that did better.
_MERIT_SCALE, _USUAL_MERIT, _TRIALS_OF_PRIOR = 0.25, 0.25, 2
# A source's best trials are tried as they are, and after that their surroundings.
_COPIED = 8
_SPREAD_OF_DEFAULTS, _SPREAD_OF_SOURCES = 0.15, 0.12
# The baseline is ranked on the highest of these rungs that has so many trials, by such a score.
_RUNGS, _FEWEST_TO_COMPARE, _VALUE_WEIGHT, _MOMENTUM = 6, 3, 0.5, 0.2


class _Followers:
    """An index of the sampled trials that count, by the guide that each followed."""

    def __init__(self) -> None:
        self.by_guide: dict[str | None, set[int]] = defaultdict(set)

    def update(self, study: StudyView, trial: TrialView) -> None:
        self.by_guide[None].discard(trial.number)
        guide = DEFAULTS if trial.number == study.baseline else trial.guide
        if trial.source == "sampled" and trial.spaces and not (trial.discarded or trial.refunded):
            self.by_guide[guide].add(trial.number)
        else:
            self.by_guide[guide].discard(trial.number)


class _Rungs:
    """An index of how the root trials that count rank at each rung."""

    def __init__(self, horizon: int) -> None:
        self._rungs = {at: Ranking("minimize") for at in (*rungs_below(horizon, _RUNGS), horizon)}

    def update(self, study: StudyView, trial: TrialView) -> None:
        for rung in self._rungs.values():
            rung.discard(trial.number)
        if trial.counts and trial.parent is None and len(study.directions) == 1:
            for level, (step, [read]) in readings(study, trial, list(self._rungs)).items():
                score = read.score(_VALUE_WEIGHT, _MOMENTUM * (step < max(self._rungs)))
                self._rungs[level].put(trial.number, step, score)

    def share_ahead_of(self, trial: int) -> float | None:
        for rung in reversed(self._rungs.values()):
            if len(rung) >= _FEWEST_TO_COMPARE and rung.place_of(trial) is not None:
                return rung.ahead_of(trial) / (len(rung) - 1)
        return None


def guide_of(study: StudyView, trial: TrialView, name: str) -> str | None:
    """Return the guide that a trial follows, which is settled by its first parameter, `name`."""
    if trial.spaces or trial.source != "sampled":
        return trial.guide
    if not study.sources and study.baseline is None:
        return None
    odds = _odds(study, name)
    total = sum(odds.values())
    weights = [*odds.values(), max(1.0, total / _MOST_ODDS)]
    return study.rng(trial.number, "guide").choices([*odds, None], weights)[0]


def guided_value(
    study: StudyView, trial: TrialView, guide: str, name: str, space: Space
) -> list[Scalar]:
    """Return the guide's value for a parameter in a list, which is empty if it has none."""
    rng = study.rng(trial.number, "guided", name)
    if source := labelled(study).get(guide):
        followers = study.index(_Followers, _Followers).by_guide[guide]
        turn = sum(number < trial.number for number in followers)
        best = source.params[: min(_COPIED, math.ceil(len(source.params) / 4))]
        spread = 0.0 if turn < len(best) else _SPREAD_OF_SOURCES
        if name in (params := best[turn % len(best)]):
            with suppress(InvalidArgumentError):
                return [_near(params[name], space, spread, rng)]
    if not space.has_default:
        return []
    return [_near(cast(Scalar, space.default), space, _SPREAD_OF_DEFAULTS, rng)]


def labelled(study: StudyView) -> dict[str, Source]:
    """Return the study's sources by the words that name them."""
    found: dict[str, Source] = {}
    for source in study.sources:
        label = f"the earlier study {source.name!r}"
        found[f"{label} ({source.uid})" if label in found else label] = source
    return found


def cautions_about_sources(study: StudyView, trial: TrialView) -> list[str]:
    if not trial.counts or not trial.params:
        return []
    return [
        Caution(
            "earlier-study-unused",
            f"learn_from: study {source.name!r} has no parameter in common with this one, so it is "
            f"not used. Parameters match by name, and its are "
            f"{', '.join(list(source.params[0])[:8])}.",
        )
        for source in study.sources
        if not _shares_a_name(source, study.param_since)
    ]


def _odds(study: StudyView, name: str) -> dict[str, float]:
    from forktune.samplers.models.history import History

    followers = study.index(_Followers, _Followers).by_guide
    standings = History.of(study).standings()

    def merit(guides: list[str | None], prior: float) -> float:
        ranked = [standings[n] for guide in guides for n in followers[guide] if n in standings]
        total = sum(math.exp(-share / _MERIT_SCALE) for share in sorted(ranked))
        return (total + _TRIALS_OF_PRIOR * prior) / (len(ranked) + _TRIALS_OF_PRIOR)

    names = {name: 0, **study.param_since}
    sources: list[str | None] = [
        label
        for label, each in labelled(study).items()
        if not standings or _shares_a_name(each, names)
    ]
    # What is known of the sources together stands in for one that has seldom been followed.
    of_sources, of_none = merit(sources, _USUAL_MERIT), merit([None], _USUAL_MERIT)
    priors = {str(label): (_ODDS_OF_SOURCES / len(sources), of_sources) for label in sources}
    if study.baseline is not None:
        trust = 1.0
        # The baseline is never stopped, so how far it got says nothing. Its rank at a rung does.
        rungs = study.index((_Rungs, study.horizon), lambda: _Rungs(study.horizon or 1))
        if study.horizon and (share := rungs.share_ahead_of(study.baseline)) is not None:
            standings.pop(study.baseline, None)
            trust = math.exp(-share / _MERIT_SCALE) / _USUAL_MERIT
        priors[DEFAULTS] = (trust * _ODDS_OF_DEFAULTS, _USUAL_MERIT)
    return {
        guide: odds
        * (merit([guide], prior) / of_none) ** 2
        / (1 + len(followers[guide]) / _HALVED_AFTER)
        for guide, (odds, prior) in priors.items()
    }


def _shares_a_name(source: Source, names: Mapping[str, object]) -> bool:
    return any(name in names for params in source.params for name in params)


def _near(value: Scalar, space: Space, spread: float, rng: Random) -> Scalar:
    """Return a value around this one, which is moved into range if it is a number."""
    if not isinstance(space, Numeric):
        return space.from_unit(rng.random()) if rng.random() < spread else space.admit(value)
    number = space.fit(checks.finite("The value", value))
    place = abs(space.to_unit(number) + rng.gauss(0, spread))
    return space.from_unit(max(1 - abs(1 - place), 0)) if spread else number
