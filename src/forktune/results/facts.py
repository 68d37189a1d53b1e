"""Small facts about trials, which tables, plots and stories must agree on."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from forktune.core.checks import Scalar
from forktune.core.records import TrialView
from forktune.core.space import Categorical, Float, Int, Numeric, Space
from forktune.core.view import StudyView

# A positive range this wide was most likely searched on a log scale.
_LOG_RATIO = 100


def names_in(groups: Iterable[Iterable[str]]) -> list[str]:
    """Each name once, in the order that they are first met."""
    return list(dict.fromkeys(name for group in groups for name in group))


def metric_names(view: StudyView) -> list[str]:
    replicas = (replica for trial in view.trials for replica in trial.replicas)
    return names_in(metrics for replica in replicas for metrics in replica.metrics.values())


def latest_space(trials: Sequence[TrialView], name: str) -> Space | None:
    """None for a parameter that was enqueued and never asked for."""
    return next((trial.spaces[name] for trial in reversed(trials) if name in trial.spaces), None)


def spaces_by_trial(view: StudyView) -> list[Mapping[str, Space]]:
    """Return each trial's spaces. An added one has none, so it borrows those that suit it."""
    added = [trial.params for trial in view.trials if trial.source == "added"]
    known = {
        name: latest_space(view.trials, name) or guess
        for name, guess in guessed_spaces(added).items()
    }
    return [
        {name: known[name] for name, value in trial.params.items() if _suits(known[name], value)}
        if trial.source == "added"
        else trial.spaces
        for trial in view.trials
    ]


def guessed_spaces(rows: Sequence[Mapping[str, Scalar]]) -> dict[str, Space]:
    """Return, for each parameter, the smallest space that holds its values."""
    return {name: _guess([row[name] for row in rows if name in row]) for name in names_in(rows)}


def _guess(values: list[Any]) -> Space:
    if not all(type(value) in (int, float) and math.isfinite(value) for value in values):
        return Categorical(tuple({(type(value), value): value for value in values}.values()))
    low, high = min(values), max(values)
    kind = Int if all(type(value) is int for value in values) else Float
    return kind(low, high, log=low > 0 and high >= _LOG_RATIO * low)


def _suits(space: Space, value: Any) -> bool:
    """Whether the space would hold the value if it were wider."""
    if not isinstance(space, Numeric):
        return True
    is_number = type(value) in ((int,) if isinstance(space, Int) else (int, float))
    return is_number and math.isfinite(value) and (value > 0 or not space.log)
