"""Parsing a program's output into reports."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError

MARKER = "forktune:"
MAX_LINE_BYTES = 64 * 1024

_KEYS = ("step", "value", "checkpoint", "wait", "metrics", "cost", "constraints")
_LINE_END = re.compile(rb"(?<!\r)(?:\r*+\n|\r++(?=[^\n]))")
_OPENS_A_REPORT = re.compile(rf"""\s*\{{\s*["']?(?:{"|".join(_KEYS)})\b""")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# How C, R, awk and bc print numbers that JSON spells otherwise. Strings are matched to skip them.
_LOOSE_NUMBER = re.compile(
    r'"(?:\\.|[^"\\])*+"?|(?P<nan>[-+]?\b(?:nan|na)\b)|\b(?P<inf>inf(?:inity)?)\b|(?<!\d)(?P<point>\.)(?=\d)',
    re.IGNORECASE,
)


class Line(NamedTuple):
    text: str
    # Whether a carriage return ended it, as a progress bar's does before it is drawn again.
    redrawn: bool = False


class Message(NamedTuple):
    """A report that a program printed. With no `step`, it is the final value."""

    value: Any
    step: int | None = None
    checkpoint: str | None = None
    wait: bool = False
    metrics: Any = None
    cost: float | None = None
    constraints: dict[str, float] | None = None


class LineSplitter:
    """Splits a stream however it arrives, in bounded memory: a very long line loses its middle."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, chunk: bytes) -> Iterator[Line]:
        """Yield the lines that `chunk` completes. An empty chunk ends the stream."""
        data, start = self._pending + (chunk or b"\n"), 0
        lines = []
        for end in _LINE_END.finditer(data):
            lines.append((data[start : end.start()], not end[0].endswith(b"\n")))
            start = end.end()
        # A run of carriage returns means no more than one does.
        rest = data[start:]
        self._pending = _shortened(rest.rstrip(b"\r")) + b"\r" * rest.endswith(b"\r")
        for raw, redrawn in lines:
            if raw:
                yield Line(_COLOUR.sub("", _shortened(raw).decode(errors="replace")), redrawn)


def parse_report(line: str) -> Message | None:
    """Return a line's report, or None if it has none. A malformed report raises."""
    before, marker, body = line.partition(MARKER)
    if not marker:
        return None
    try:
        return _message(body)
    except (ValueError, RecursionError) as error:
        # A report may follow an unfinished progress bar, but so may any other text.
        if before.strip() and not _OPENS_A_REPORT.match(body):
            return None
        raise malformed(line, error) from None


def compile_metric(metric: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(checks.text("metric", metric))
    except re.error as error:
        raise InvalidArgumentError(f"metric is not a valid regular expression: {error}.") from None
    if not _value_groups(pattern):
        raise InvalidArgumentError(r"metric needs a group for the value, such as (?P<value>\S+).")
    for name in pattern.groupindex.keys() - {"step", *_value_groups(pattern)}:
        raise InvalidArgumentError(checks.unknown("group in metric", name, ["step", "value"]))
    return pattern


def match_metric(pattern: re.Pattern[str], line: str) -> Message | None:
    if (match := pattern.search(line)) is None:
        return None
    try:
        values = [float(match[name]) for name in _value_groups(pattern)]
        step = match.groupdict().get("step")
        return Message(values, None if step is None else checks.whole("step", float(step)))
    except (ValueError, TypeError) as error:
        raise malformed(line, error) from None


def malformed(line: str, cause: object) -> InvalidArgumentError:
    quoted = line if len(line) <= 300 else f"{line[:300]}…"
    return InvalidArgumentError(f"Bad report line ({str(cause).rstrip('.')}): {quoted}")


def _message(body: str) -> Message:
    fields = json.loads(_LOOSE_NUMBER.sub(_as_json, body))
    if not isinstance(fields, dict):
        raise checks.refuse("A report", "a JSON object", fields)
    for key in fields.keys() - _KEYS:
        raise InvalidArgumentError(checks.unknown("key", key, _KEYS))
    if fields.get("value") is None:
        raise InvalidArgumentError('It needs a "value"')
    if fields.get("cost") is not None and fields.get("step") is None:
        raise InvalidArgumentError('A "cost" belongs to a report, so it needs a "step"')
    checkpoint, constraints = fields.get("checkpoint"), fields.get("constraints")
    return Message(
        fields["value"],
        checks.optional_whole("step", fields.get("step"), minimum=0),
        None if checkpoint in (None, "") else checks.text("checkpoint", checkpoint),
        checks.flag("wait", fields.get("wait", False)),
        fields.get("metrics"),
        checks.cost(fields.get("cost")),
        None if constraints is None else checks.constraints(constraints),
    )


def _as_json(token: re.Match[str]) -> str:
    spelling = {"nan": "NaN", "inf": "Infinity", "point": "0."}
    return spelling[token.lastgroup] if token.lastgroup else token[0]


def _value_groups(pattern: re.Pattern[str]) -> list[str]:
    return [name for name in pattern.groupindex if re.fullmatch(r"value\d*", name)]


def _shortened(raw: bytes) -> bytes:
    half = MAX_LINE_BYTES // 2
    return raw if len(raw) <= MAX_LINE_BYTES else raw[:half] + b"\0" + raw[-half:]
