"""Advice about a region of the space in which trials fail or diverge.

The groups, their errors and what each has in common are those of the report's list of failures.
"""

from collections.abc import Iterator
from typing import Any

from forktune.core import standings
from forktune.core.records import TrialView
from forktune.core.space import Numeric
from forktune.diagnostics.advice.evidence import Evidence
from forktune.diagnostics.advice.finding import Finding
from forktune.results.failures import Shared, in_common, shared_error
from forktune.results.text import short

_MOST_GROUPS, _LONGEST_ERROR = 3, 160
# Of the trials in a region. Where fewer are lost, it is not the whole cause.
_LEAST_LOST = 0.4
# A region is at a range's end if the sound trials beyond it are this share of those before it.
_STRAYS = 0.1


def regions(evidence: Evidence) -> Iterator[Finding]:
    groups = sorted(filter(None, [*evidence.failed, evidence.diverged]), key=len, reverse=True)
    for group in groups[:_MOST_GROUPS]:
        shared = min(in_common(evidence.view, group), key=lambda s: s.others_inside, default=None)
        if not shared or len(group) < _LEAST_LOST * (len(group) + shared.others_inside):
            continue
        if advice := _remedy(evidence, shared):
            yield Finding(
                "failures",
                f"{len(group)} trials {_fate(evidence, group)}. They have {shared}.",
                advice,
                shared.name,
            )


def _fate(evidence: Evidence, group: list[TrialView]) -> str:
    if group is evidence.diverged:
        return "diverged to NaN"
    error = shared_error(group).partition("\n")[0]
    return f"failed: {error[:_LONGEST_ERROR].rstrip('.')}{'…' * (len(error) > _LONGEST_ERROR)}"


def _remedy(evidence: Evidence, shared: Shared) -> str | None:
    """Return None if the space has since been narrowed to leave those values out."""
    name, space = shared.name, evidence.spaces.get(shared.name)
    values: tuple[Any, ...] = shared.choices or (shared.low, shared.high)
    best = standings.best(evidence.view) if len(evidence.view.directions) == 1 else None
    if space is None:
        return "Fix the cause."
    if not isinstance(space, Numeric):
        if not any(value in space.options for value in values):
            return None
        is_best = best and best.params.get(name, ...) in values
        drop = f"Drop {'that choice' if len(values) == 1 else 'those choices'}, or fix the cause."
        return "Fix the cause: the best trial has that choice too." if is_best else drop
    if not all(isinstance(value, int | float) for value in values):
        return "Fix the cause."
    if (low := min(values)) > space.high or (high := max(values)) < space.low:
        return None
    lost = {trial.number for group in evidence.lost for trial in group}
    sound = [trial for trial in evidence.stopped if trial.number not in lost]
    places = evidence.places(sound, name)
    below = (places < space.to_unit(max(low, space.low))).sum()
    above = (places > space.to_unit(min(high, space.high))).sum()
    winning = best.params.get(name) if best else None
    own = winning if isinstance(winning, int | float) else None
    if above <= _STRAYS * below > 0 and (own is None or own < low):
        return f"Lower its high to below {short(low)}, or fix the cause."
    if below <= _STRAYS * above > 0 and (own is None or own > high):
        return f"Raise its low to above {short(high)}, or fix the cause."
    return "Fix the cause: a narrower range would lose good trials too."
