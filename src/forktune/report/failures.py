"""Failed trials, grouped by the type and place of their error, with what they have in common."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from forktune.analysis.facts import names_in
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.storage.urls import hide_passwords
from forktune.ui.text import short

# A traceback's last frame, with its line of code, and then the error.
_LAST_FRAME = re.compile(
    r'File "(?P<file>[^"\n]*)", line (?P<line>\d+), in (?P<function>.*)\n'
    r"(?:[ |]{4,}(?P<code>.*)\n(?:[ |]{4,}.*\n)*)?[ |]*(?P<error>(?P<type>[\w.]+)(?::.*)?)$",
    re.MULTILINE,
)
# What differs between two failures of one kind: paths, sizes, values and addresses.
_PARTICULARS = re.compile(r"\S*/\S*|0x[0-9a-f]+|(?<![\w.])-?\d[\d.,]*(e[-+]?\d+)?")
_EXIT_STATUS = re.compile(r"(?:status|signal|code|errno) -?\d+", re.IGNORECASE)
_LOG_FOLDER = re.compile(r"(?<=Log: )/.*/")
# The chance that as many trials, drawn at random, would have so much in common.
_BY_LUCK = 0.05


class Failure(NamedTuple):
    error: str
    place: str
    trials: list[TrialView]


def failures(view: StudyView) -> list[Failure]:
    """Return the groups, in the order that they first appeared."""
    groups: dict[object, list[TrialView]] = defaultdict(list)
    described: dict[object, tuple[str, str]] = {}
    for trial in view.trials:
        if trial.state is TrialState.FAILED:
            key, *words = _cause(redacted(trial.reason or ""))
            groups[key].append(trial)
            described.setdefault(key, (words[0], words[1]))
    return [Failure(*described[key], trials) for key, trials in groups.items()]


def in_common(view: StudyView, failed: Sequence[TrialView]) -> Iterator[str]:
    """Yield, for each parameter in which they are more alike than luck explains, how."""
    names, numbers = names_in(trial.params for trial in failed), {trial.number for trial in failed}
    for name in (name for name in names if all(name in trial.params for trial in failed)):
        values = [trial.params[name] for trial in failed]
        others = [
            t.params[name] for t in view.trials if name in t.params and t.number not in numbers
        ]
        amounts = [
            each for each in values if isinstance(each, int | float) and type(each) is not bool
        ]
        if len(set(map(repr, values))) == 1:
            words, alike = f"{name} = {short(values[0])}", others.count(values[0])
        elif len(amounts) == len(values):
            low, high = min(amounts), max(amounts)
            words = f"{name} from {short(low)} to {short(high)}"
            alike = sum(isinstance(each, int | float) and low <= each <= high for each in others)
        else:
            continue
        share = (alike + len(values)) / (len(others) + len(values))
        if len(values) * share ** (len(values) - 1) * len(names) < _BY_LUCK:
            yield f"{words}, as {alike:,} of the {len(others):,} other trials have"


def redacted(failure: str) -> str:
    """Remove passwords and the log's folder from a failure, since a page is passed around."""
    return hide_passwords(_LOG_FOLDER.sub("", failure))


def _cause(reason: str) -> tuple[object, str, str]:
    """Return what tells its group from others, the error, and where it was raised."""
    if frames := list(_LAST_FRAME.finditer(reason)):
        frame = frames[-1]
        file, code = PurePath(frame["file"]).name, (frame["code"] or "").strip()
        # By the code, as an edit elsewhere in the file moves the line.
        key = (frame["type"], file, frame["function"], code or frame["line"])
        place = f"{file}, line {frame['line']}" + (f": {code}" if code else "")
        return key, frame["error"], place
    line = re.sub(r"^Replicate \d+: ", "", reason.partition("\n")[0])
    return (_PARTICULARS.sub("#", line), *_EXIT_STATUS.findall(line)), line, ""
