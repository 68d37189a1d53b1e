"""The warnings and findings of the rehearsal, and of forks that change nothing."""

from collections.abc import Iterator

from forktune.core import events
from forktune.core.engine import Turn, rehearsal
from forktune.core.requests import Request
from forktune.core.view import StudyView
from forktune.core.wording import show_trials
from forktune.diagnostics.advice.finding import Finding
from forktune.diagnostics.codes import Code

_HOW_TO_APPLY = (
    "To have forks tune it, build from the parameters and call trial.attach, or apply it to the "
    "loaded state. If it only matters at the start, pass frozen=True."
)
_HOW_TO_BE_EXACT = (
    "That is as harmless as another seed. For replay to give a resumed trial's score exactly, "
    "attach or save its generators too."
)
_HOW_TO_FIX_THE_SHAPE = "Pass frozen=True for what sets the model's shape."


def on_verdict(turn: Turn, event: events.Rehearsed, _: Request) -> Iterator[tuple[Code, str]]:
    """A scheduler that needs resuming stops the run instead, with the same words."""
    if event.outcome == "unfaithful" and not rehearsal.needs_resuming(turn):
        message = (
            f"{event.reason} {turn.view.settings.scheduler.name} goes on by pruning alone, and "
            f"trials that had paused train again from the start.{_in_doubt(turn.view)} "
            f"{rehearsal.HOW_TO_MEND}"
        )
        yield "resume-unfaithful", message


def on_freeze(turn: Turn, event: events.Frozen, _: Request) -> Iterator[tuple[Code, str]]:
    if not any(each.names == event.names for each in turn.view.freezes[:-1]):
        code: Code = "fork-does-not-fit" if event.by_shape else "fork-changes-nothing"
        yield code, f"{event.reason} {_remedy(event)}"


def findings(view: StudyView) -> Iterator[Finding]:
    if (verdict := view.rehearsal.verdict) and verdict.outcome == "unfaithful":
        yield Finding("resuming", verdict.reason + _in_doubt(view), rehearsal.HOW_TO_MEND)
    elif verdict and verdict.outcome == "reordered":
        yield Finding("resuming", verdict.reason, _HOW_TO_BE_EXACT)
    for name in view.frozen:
        freeze = next(each for each in reversed(view.freezes) if name in each.names)
        yield Finding("frozen", freeze.reason, _remedy(freeze), name)


def _in_doubt(view: StudyView) -> str:
    numbers = [trial.number for trial in rehearsal.resumed_results(view)]
    return f" Training {show_trials(numbers)} in one go may give another score." if numbers else ""


def _remedy(freeze: events.Frozen) -> str:
    return _HOW_TO_FIX_THE_SHAPE if freeze.by_shape else _HOW_TO_APPLY
