"""What each worker ran, and when."""

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from forktune.core.errors import NoResultError
from forktune.core.records import Attempt, TrialView
from forktune.core.wording import count
from forktune.report import drawing
from forktune.report.drawing import LOOKS, WINNER, Chart, Json, Look
from forktune.report.scene import Scene

_MOST_BARS = 1_000
_MOST_LABELLED_BARS = 150
_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1))
_HATCHES = {"": "■", "/": "▨", ".": "▣", "-": "▤", "x": "▩", "|": "▥"}


class _Stay(NamedTuple):
    trial: TrialView
    attempt: Attempt
    start: float
    end: float


def timeline(scene: Scene) -> Chart:
    if not (stays := _stays(scene)):
        raise NoResultError("The study's log holds no times, so there is no timeline.")
    unit, seconds = _time_unit(max(stay.end for stay in stays))
    lanes = _lanes(stays)
    names = sorted(set(lanes), key=_natural)
    rows = {name: row for row, name in enumerate(names)}
    first_drawn = len(stays) - _MOST_BARS
    groups: dict[str, list[tuple[_Stay, int]]] = {}
    undrawn = drawing.undrawn("lines")
    for place, (stay, lane) in enumerate(zip(stays, lanes, strict=True)):
        if stay.attempt.start_step < scene.leading.get(stay.trial.number, -1):
            groups.setdefault(scene.lineages_name, []).append((stay, rows[lane]))
        elif place >= first_drawn:
            groups.setdefault(stay.trial.state.value, []).append((stay, rows[lane]))
        else:
            xs = [drawing.coarse(moment / seconds) for moment in (stay.start, stay.end)]
            undrawn.add(stay.trial.number, xs, [rows[lane]] * 2)
    ticks = {"tickvals": list(rows.values()), "ticktext": [drawing.plain(n, 24) for n in names]}
    panel = drawing.figure(
        [undrawn],
        xaxis=drawing.titled(f"{unit} since the first trial started"),
        yaxis={"range": [len(names) - 0.4, -0.6], "showgrid": False}
        | (ticks if len(names) <= 32 else {"visible": False}),
        barmode="overlay",
        uniformtext={"mode": "hide", "minsize": 10},
        height=min(max(90 + 34 * len(names), 170), 640),
    )
    looks = {state.value: look for state, look in LOOKS.items()} | {scene.lineages_name: WINNER}
    labelled = len(stays) <= _MOST_LABELLED_BARS
    panel["data"] += [
        _bars(scene, name, look, groups[name], seconds, labelled)
        for name, look in looks.items()
        if name in groups
    ]
    note = f"Thinned: the last {_MOST_BARS:,} of {len(stays):,} stays on a worker are drawn."
    return Chart([panel], [note] * (first_drawn > 0))


def _stays(scene: Scene) -> list[_Stay]:
    """In the order that they began, in seconds since the first did."""
    now = time.time()
    stays = [
        _Stay(trial, attempt, start, max(start, now if attempt.open else attempt.ended_at or start))
        for trial in scene.view.trials
        for replica in trial.replicas
        for attempt in replica.attempts
        if (start := attempt.started_at) is not None
    ]
    stays.sort(key=lambda stay: stay.start)
    zero = stays[0].start if stays else 0
    return [_Stay(trial, attempt, start - zero, end - zero) for trial, attempt, start, end in stays]


def _time_unit(span: float) -> tuple[str, int]:
    return next((unit for unit in _UNITS if span >= 3 * unit[1]), _UNITS[-1])


def _lanes(stays: Sequence[_Stay]) -> list[str]:
    """Each one's worker. Work that was asked for has none, and takes the first free lane."""
    free_from: list[float] = []
    lanes = []
    for stay in stays:
        if stay.attempt.worker is not None:
            lanes.append(stay.attempt.worker)
            continue
        lane = next((n for n, end in enumerate(free_from) if end <= stay.start), len(free_from))
        free_from[lane : lane + 1] = [stay.end]
        lanes.append(f"asked {lane}")
    return lanes


def _natural(name: str) -> list[str]:
    """Sorts worker 2 before worker 10."""
    return [part.zfill(12) for part in re.split(r"(\d+)", name)]


def _bars(
    scene: Scene,
    name: str,
    look: Look,
    placed: Sequence[tuple[_Stay, int]],
    seconds: int,
    labelled: bool,
) -> Json:
    stays = [stay for stay, _ in placed]
    pattern = {"shape": look.pattern, "size": 6, "solidity": 0.15, "fillmode": "overlay"}
    fill = drawing.tint(look.colour, 0.75 if look is WINNER else 0.35)
    return drawing.keyed(name, look._replace(glyph=_HATCHES[look.pattern])) | {
        "type": "bar",
        "uid": f"{look.symbol}-bars",
        "orientation": "h",
        "base": [stay.start / seconds for stay in stays],
        "x": [(stay.end - stay.start) / seconds for stay in stays],
        "y": [row for _, row in placed],
        "width": 0.86 if look is WINNER else 0.62,
        "customdata": [stay.trial.number for stay in stays],
        "text": [str(stay.trial.number) * labelled for stay in stays],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "hovertext": [_hover(scene, stay) for stay in stays],
        "hoverinfo": "text",
        "marker": {
            "color": fill,
            "pattern": pattern | {"fgcolor": look.colour},
            "line": {"color": look.colour, "width": 0.6},
        },
    }


def _hover(scene: Scene, stay: _Stay) -> str:
    attempt, trial = stay.attempt, stay.trial
    replicate = f", replicate {attempt.id.replicate}" if trial.is_fan else ""
    fate = "lost" if attempt.lost else trial.state
    if scene.view.settings.ordered:
        trained = f"{scene.view.unit} {attempt.start_step} to {attempt.position}"
    else:
        trained = count(attempt.trained, scene.view.unit)
    took = f"{drawing.plain(trained)} in {stay.end - stay.start:,.2f} s"
    return f"<b>Trial {trial.number}</b>{replicate}, {fate}<br>{took}"
