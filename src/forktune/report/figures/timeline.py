"""What each worker ran, and when."""

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from forktune.core.errors import NoResultError
from forktune.core.records import Attempt, TrialView
from forktune.core.wording import count
from forktune.report import drawing
from forktune.report.context import ReportContext
from forktune.report.drawing import STATE_STYLES, WINNER, Chart, Json, Style

_MOST_BARS = 1_000
_MOST_LABELLED_BARS = 150
_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1))
_HATCHES = {"": "■", "/": "▨", ".": "▣", "-": "▤", "x": "▩", "|": "▥", "+": "▦"}


class _Span(NamedTuple):
    trial: TrialView
    attempt: Attempt
    start: float
    end: float


def timeline(context: ReportContext) -> Chart:
    if not (spans := _spans(context)):
        raise NoResultError("The study's log holds no times, so there is no timeline.")
    unit, seconds = _time_unit(max(span.end for span in spans))
    lanes = _lanes(spans)
    names = sorted(set(lanes), key=_natural)
    rows = {name: row for row, name in enumerate(names)}
    first_drawn = len(spans) - _MOST_BARS
    groups: dict[str, list[tuple[_Span, int]]] = {}
    undrawn = drawing.undrawn("lines")
    for place, (span, lane) in enumerate(zip(spans, lanes, strict=True)):
        if span.attempt.start_step < context.leading.get(span.trial.number, -1):
            groups.setdefault(context.lineages_name, []).append((span, rows[lane]))
        elif place >= first_drawn:
            groups.setdefault(context.state_of(span.trial), []).append((span, rows[lane]))
        else:
            xs = [drawing.rounded(moment / seconds) for moment in (span.start, span.end)]
            undrawn.add(span.trial.number, xs, [rows[lane]] * 2)
    ticks = {"tickvals": list(rows.values()), "ticktext": drawing.tick_labels(names, 24)}
    panel = drawing.figure(
        [undrawn],
        xaxis=drawing.axis_layout(f"{unit} since the first trial started"),
        yaxis={"range": [len(names) - 0.4, -0.6], "showgrid": False}
        | (ticks if len(names) <= 32 else {"visible": False}),
        barmode="overlay",
        uniformtext={"mode": "hide", "minsize": 10},
        height=min(max(90 + 34 * len(names), 170), 640),
    )
    looks = {str(state): look for state, look in STATE_STYLES.items()} | {
        context.lineages_name: WINNER
    }
    labelled = len(spans) <= _MOST_LABELLED_BARS
    panel["data"] += [
        _bars(context, name, look, groups[name], seconds, labelled)
        for name, look in looks.items()
        if name in groups
    ]
    note = f"Thinned: the last {_MOST_BARS:,} of {len(spans):,} stays on a worker are drawn."
    return Chart([panel], [note] * (first_drawn > 0))


def _spans(context: ReportContext) -> list[_Span]:
    """Return the attempts in order of starting, timed in seconds since the first."""
    now = time.time()
    spans = [
        _Span(trial, attempt, start, max(start, _end(context, attempt, now) or start))
        for trial in context.view.trials
        for replica in trial.replicas
        for attempt in replica.attempts
        if (start := attempt.started_at) is not None
    ]
    spans.sort(key=lambda span: span.start)
    zero = spans[0].start if spans else 0
    return [_Span(trial, attempt, start - zero, end - zero) for trial, attempt, start, end in spans]


def _end(context: ReportContext, attempt: Attempt, now: float) -> float | None:
    """Return until when it is known to have worked. A death is only noticed later."""
    view, owner = context.view, attempt.owner
    if attempt.open:
        return now if owner is None or owner in context.live else attempt.reported_at
    # A run that closed gave its attempts back itself. Of asked work and old logs we cannot tell.
    may_have_died = owner in view.runs or attempt.worker is None or not view.last_run
    is_dead = attempt.lost and may_have_died and owner not in context.live
    return attempt.reported_at if is_dead else attempt.ended_at


def _time_unit(seconds: float) -> tuple[str, int]:
    return next((unit for unit in _UNITS if seconds >= 3 * unit[1]), _UNITS[-1])


def _lanes(spans: Sequence[_Span]) -> list[str]:
    """Return each attempt's lane: its worker, or for asked work the first lane that is free."""
    free_from: list[float] = []
    lanes = []
    for span in spans:
        if span.attempt.worker is not None:
            lanes.append(span.attempt.worker)
            continue
        lane = next((n for n, end in enumerate(free_from) if end <= span.start), len(free_from))
        free_from[lane : lane + 1] = [span.end]
        lanes.append(f"asked {lane}")
    return lanes


def _natural(name: str) -> list[str]:
    """Return a sort key that puts worker 2 before worker 10."""
    return [part.zfill(12) for part in re.split(r"(\d+)", name)]


def _bars(
    context: ReportContext,
    name: str,
    look: Style,
    placed: Sequence[tuple[_Span, int]],
    seconds: int,
    labelled: bool,
) -> Json:
    spans = [span for span, _ in placed]
    pattern = {"shape": look.pattern, "size": 6, "solidity": 0.15, "fillmode": "overlay"}
    fill = drawing.tint(look.colour, 0.75 if look is WINNER else 0.35)
    return drawing.legend_entry(name, look._replace(glyph=_HATCHES[look.pattern])) | {
        "type": "bar",
        "uid": f"{look.symbol}-bars",
        "orientation": "h",
        "base": [span.start / seconds for span in spans],
        "x": [(span.end - span.start) / seconds for span in spans],
        "y": [row for _, row in placed],
        "width": 0.86 if look is WINNER else 0.62,
        "customdata": [span.trial.number for span in spans],
        "text": [str(span.trial.number) * labelled for span in spans],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "hovertext": [_hover(context, span) for span in spans],
        "hoverinfo": "text",
        "marker": {
            "color": fill,
            "pattern": pattern | {"fgcolor": look.colour},
            "line": {"color": look.colour, "width": 0.6},
        },
    }


def _hover(context: ReportContext, span: _Span) -> str:
    attempt, trial = span.attempt, span.trial
    replicate = f", replicate {attempt.id.replicate}" if trial.is_fan else ""
    fate = "lost" if attempt.lost else context.state_of(trial)
    if context.view.settings.ordered:
        trained = f"{context.view.unit} {attempt.start_step} to {attempt.position}"
    else:
        trained = count(attempt.trained, context.view.unit)
    took = f"{drawing.escaped(trained)} in {span.end - span.start:,.2f} s"
    return f"<b>Trial {trial.number}</b>{replicate}, {fate}<br>{took}"
