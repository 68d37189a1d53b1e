"""A trial's recipe, for a paper or for a colleague without forktune: as a page and as a table."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from forktune.core import lookup
from forktune.core.cooldown import cooling_from, lr_factor
from forktune.core.decisions import ShrinkPerturb
from forktune.core.records import TrialView
from forktune.core.seeds import replicate_seed
from forktune.core.sizes import show_size
from forktune.core.view import StudyView
from forktune.core.wording import count, printable, show, show_values
from forktune.results.export import write_csv
from forktune.results.masking import Mask
from forktune.results.table import Column

_PAGE, _TABLE = "recipe.md", "recipe.csv"
_MARKDOWN = str.maketrans({char: f"\\{char}" for char in "\\`*[]<>|&~$"})


def recipe_files(view: StudyView, trial: TrialView) -> dict[str, Callable[[Path], object]]:
    """Return a function that writes each file, by its name. They no longer read the view."""
    mask = Mask.of(view)
    schedule, reports = mask(lookup.schedule(view, trial)), _reports(view, trial)
    rates = {step: each.replicas[0].rates.get(step) for step, each in reports.items()}
    page = mask("\n".join(_page(view, trial, schedule, rates)) + "\n")
    columns = _columns(view, trial, schedule, reports, rates)
    return {
        _PAGE: lambda path: path.write_text(page, "utf-8"),
        _TABLE: partial(write_csv, columns=columns),
    }


def _reports(view: StudyView, trial: TrialView) -> dict[int, TrialView]:
    """Return each step that was reported on the way to the result, with the trial that did."""
    line, end = lookup.training_line(view, trial), view.scored_step(trial)
    ends = [*(heir.start_step for heir in line[1:]), trial.last_step]
    return {
        step: each
        for each, own_end in zip(line, ends, strict=True)
        for step in each.curve.steps
        if end is None or step <= min(end, own_end or end)
        if step > each.start_step or not each.start_step
    }


def _columns(
    view: StudyView,
    trial: TrialView,
    schedule: Sequence[tuple[int, dict[str, Any]]],
    reports: dict[int, TrialView],
    rates: dict[int, float | None],
) -> list[Column]:
    """Return a row for each report, with the values that trained the steps leading up to it."""
    steps = list(reports) or [0]
    used = [[params for start, params in schedule if start < max(step, 1)][-1] for step in steps]

    def column(name: str, cells: Sequence[Any], group: str = "trial") -> Column:
        return Column(name, dict(enumerate(cells)), group=group)

    columns = [column("step", steps)]
    columns += [column(name, [each.get(name) for each in used], "params") for name in used[-1]]
    if share := view.settings.cooldown:
        columns.append(column("lr_factor", [lr_factor(s, trial.horizon, share) for s in steps]))
    if any(rate is not None for rate in rates.values()):
        columns.append(column("learning_rate", list(rates.values())))
    for index in range(objectives := len(view.directions)):
        values = [(each.curve.at(step) or ())[index] for step, each in reports.items()]
        columns.append(column(f"value_{index}" if objectives > 1 else "value", values))
    return columns


def _page(
    view: StudyView,
    trial: TrialView,
    schedule: Sequence[tuple[int, dict[str, Any]]],
    rates: dict[int, float | None],
) -> Iterator[str]:
    settings, scored, unit = view.settings, view.scored(trial), _plain(view.unit)
    yield f"# The recipe of trial {trial.number} of {_plain(view.name)}\n"
    if scored.values:
        when = "" if scored.step is None else f" after {count(scored.step, unit)}"
        yield f"- It scored {show_values(scored.values)}{when} (to {', '.join(view.directions)})."
    if trial.size:
        yield f"- Its size is {_plain(show_size(trial.size))}."
    if trial.source != "added":
        seeds = (replicate_seed(settings.seed, index) for index in range(settings.replicates))
        yield f"- It was given the seed {' and '.join(map(str, seeds))}."
    if trial.code and trial.code.commit:
        yield f"- Its code is that of commit {_plain(trial.code.commit)}."
    if settings.cooldown and trial.horizon:
        start = cooling_from(trial.horizon, settings.cooldown)
        yield (
            f"- The learning rate's factor is 1 for {show(start)} "
            f"of its {count(trial.horizon, unit)}, and then falls linearly to 0."
        )
    for each in lookup.training_line(view, trial):
        if (
            each.start_step
            and each.origin
            and isinstance(how := each.origin.restart, ShrinkPerturb)
        ):
            yield (
                f"- After {count(each.start_step, unit)}, the weights become {how.shrink:g} times "
                f"themselves plus {how.noise:g} times fresh ones."
            )
    yield from _values_by_step(unit, schedule, rates)
    yield f"\n`{_TABLE}` has a row for each report, with the values that trained up to it."
    if any(rate is not None for rate in rates.values()):
        yield "Its `learning_rate` is what was applied in the last update before the report."


def _values_by_step(
    unit: str, schedule: Sequence[tuple[int, dict[str, Any]]], rates: dict[int, float | None]
) -> Iterator[str]:
    names = list(schedule[-1][1])
    known = {step: rate for step, rate in rates.items() if rate is not None}
    header = [f"From {unit}", *map(_plain, names), *["Learning rate applied"] * bool(known)]
    yield f"\n| {' | '.join(header)} |"
    yield "|" + "---|" * len(header)
    ends = [*(start for start, _ in schedule[1:]), max(rates, default=0)]
    for (start, params), end in zip(schedule, ends, strict=True):
        cells = [str(start), *(_plain(str(params.get(name, ""))) for name in names)]
        if known:
            own = [f"{rate:.3g}" for step, rate in known.items() if start < step <= end]
            cells.append(" to ".join(dict.fromkeys(own[:1] + own[-1:])))
        yield f"| {' | '.join(cells)} |"


def _plain(text: str) -> str:
    return printable(text).translate(_MARKDOWN)
