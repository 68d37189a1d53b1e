"""Failed trials, grouped by their cause, with what they have in common."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from forktune.core.events import Failure
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.results.facts import names_in
from forktune.results.text import short

# What differs between two failures of one kind: paths, addresses, sizes and values. A lone slash,
# as in "val/loss", makes no path.
_PARTICULARS = re.compile(
    r"(?<![^\s'\"(\[=])(?:[~.]*/|[^\s'\"/]+/[^\s'\"/]*[/.\d])[^\s'\"]*"
    r"|0x[0-9a-f]+|(?<![\w.])-?\d(?:[\d.,]*\d)?(?:e[-+]?\d+)?"
)
# Numbers that name a cause, and so are no particulars. The last is a line of a native library.
_STATUS = re.compile(
    r"(?:status|signal|code|errno|http(?: error)?|exit(?:ed)?(?: with)?)\W{0,3}?(-?\d+)(?!\.?\d)"
    r"|(\d{3}) (?:client|server) error"
    r"|\.(?:c|cc|cpp|cu|h|hpp|rs)\"?(?::|, line )(\d+)",
    re.IGNORECASE,
)
_CHAINED = "\n\nThe above exception was the direct cause"
_ERROR_LINE = re.compile(r"^(?!\s).*(?:Error|Exception|\b(?i:error|fatal)\b).*", re.MULTILINE)
# The chance that as many trials, drawn at random, would have so much in common.
_BY_LUCK = 0.05
_MOST_CHOICES = 8


class Shared(NamedTuple):
    """A parameter in which some trials are alike: in a few `choices`, or else in a range."""

    name: str
    choices: tuple[Any, ...]
    low: float | None
    high: float | None
    # How many other trials have the parameter, and how many of those have such a value.
    others: int
    others_inside: int

    def __str__(self) -> str:
        listed = " or ".join(map(short, self.choices))
        values = f"= {listed}" if self.choices else f"from {short(self.low)} to {short(self.high)}"
        return (
            f"{self.name} {values}, "
            f"as {self.others_inside:,} of the {self.others:,} other trials have"
        )


def failures(view: StudyView) -> list[list[TrialView]]:
    """Return the groups, in the order that they first appeared."""
    groups: dict[object, list[TrialView]] = defaultdict(list)
    for trial in view.trials:
        if trial.state is TrialState.FAILED and (failure := trial.failure):
            # By the code, as an edit elsewhere in the file moves the line.
            place = PurePath(failure.file).name, failure.function, failure.code or failure.line
            cause = _cause_of(trial)
            groups[place, _PARTICULARS.sub("#", cause), *_STATUS.findall(cause)].append(trial)
    return list(groups.values())


def shared_error(group: Sequence[TrialView]) -> str:
    """Return the error that all of a group had, with … for each particular that they differ in."""
    first, *others = map(_cause_of, group)
    columns = zip(*map(_PARTICULARS.findall, [first, *others]), strict=False)
    kept = iter([column[0] if len(set(column)) == 1 else "…" for column in columns])
    return _PARTICULARS.sub(lambda _: next(kept, "…"), first)


def error_of(failure: Failure) -> str:
    return ": ".join(filter(None, [failure.type, failure.message]))


def place_of(failure: Failure) -> str:
    """Return where it was raised, which is "" unless an exception's traceback was stored."""
    line = f"{PurePath(failure.file).name}, line {failure.line}"
    return ": ".join(filter(None, [line, failure.code])) if failure.file else ""


def _cause_of(trial: TrialView) -> str:
    """Return its error, and the one behind that: what it was raised from, or a program printed."""
    assert trial.failure is not None
    error, (_, _, details) = error_of(trial.failure).strip(), (trial.reason or "").partition("\n")
    if trial.failure.type:
        first, chained, _ = details.partition(_CHAINED)
        behind = re.findall(r"^\s.*\n(\S.*)", first, re.MULTILINE) if chained else []
    else:
        behind = _ERROR_LINE.findall(details.partition("\nLog: ")[0])
    return f"{error} ({behind[-1].strip()})" if behind else error


def in_common(view: StudyView, failed: Sequence[TrialView]) -> Iterator[Shared]:
    """Yield, for each parameter in which they are more alike than luck explains, how."""
    names, numbers = names_in(trial.params for trial in failed), {trial.number for trial in failed}
    for name in (name for name in names if all(name in trial.params for trial in failed)):
        values = [trial.params[name] for trial in failed]
        others = [
            t.params[name] for t in view.trials if name in t.params and t.number not in numbers
        ]
        ways = filter(None, [_as_choices(name, values, others), _as_range(name, values, others)])
        chance, shared = min(ways, key=lambda way: way[0], default=(1.0, None))
        if shared and chance * len(names) < _BY_LUCK:
            yield shared


def _as_choices(name: str, values: list[Any], others: list[Any]) -> tuple[float, Shared] | None:
    # By `repr`, which tells True from 1.
    choices, spelt = {repr(value): value for value in values}, list(map(repr, others))
    if len(choices) > _MOST_CHOICES:
        return None
    inside = sum(each in choices for each in spelt)
    share = (inside + len(values)) / (len(others) + len(values))
    # Any other few of the values would have struck us as much.
    chance = math.comb(len({*choices, *spelt}), len(choices)) * share ** len(values)
    listed = sorted(choices.values(), key=None if all(map(_is_amount, values)) else str)
    return chance, Shared(name, tuple(listed), None, None, len(others), inside)


def _as_range(name: str, values: list[Any], others: list[Any]) -> tuple[float, Shared] | None:
    if not all(map(_is_amount, values)) or (low := min(values)) == (high := max(values)):
        return None
    inside = sum(_is_amount(each) and low <= each <= high for each in others)
    share = (inside + len(values)) / (len(others) + len(values))
    chance = len(values) * share ** (len(values) - 1)
    return chance, Shared(name, (), low, high, len(others), inside)


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and type(value) is not bool
