"""Small facts about trials, which tables, plots and stories must agree on."""

from collections.abc import Iterable, Sequence

from forktune.core.records import TrialView
from forktune.core.space import Space
from forktune.core.view import StudyView


def names_in(groups: Iterable[Iterable[str]]) -> list[str]:
    """Each name once, in the order that they are first met."""
    return list(dict.fromkeys(name for group in groups for name in group))


def metric_names(view: StudyView) -> list[str]:
    replicas = (replica for trial in view.trials for replica in trial.replicas)
    return names_in(metrics for replica in replicas for metrics in replica.metrics.values())


def latest_space(trials: Sequence[TrialView], name: str) -> Space | None:
    """None for a parameter that was enqueued and never asked for."""
    return next((trial.spaces[name] for trial in reversed(trials) if name in trial.spaces), None)
