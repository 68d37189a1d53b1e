"""Signs of an objective whose results do not mean what they seem to."""

import math
import statistics
from collections.abc import Callable, Iterator

from forktune.core import standings
from forktune.core.direction import doubt_about_direction
from forktune.core.engine.retention import unbeaten_former_results
from forktune.core.events import Checkpoint
from forktune.core.ranking import dominates
from forktune.core.records import TrialView
from forktune.core.remedies import remedies
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import count, show, show_values
from forktune.diagnostics.codes import Code

# The sizes of a study, in complete trials, at which its reports are compared with its results.
_COMPARED_AT = frozenset({4, 5, 6, 7, 8, 10, 12, 16, 24, 32})
_STANDARD_ERRORS = 3.0
_TRIALS_TO_SEE_A_PATTERN = 3


def at_the_end(
    view: StudyView, best: TrialView | None, locate: Callable[[Checkpoint], str]
) -> Iterator[tuple[Code, str]]:
    """Yield the warnings of a run that has ended."""
    if doubt := doubt_about_direction(view):
        yield "direction-unclear", doubt
    if best and (message := _about_the_best(view, best)):
        yield "possible-penalty", message
    for former in unbeaten_former_results(view) if best and best.state.finished else ():
        message = (
            f"Training on has not matched trial {former.trial}'s "
            f"{show_values(former.scored.values or ())} at {view.unit} {former.scored.step}. "
            f"Those weights are kept in {locate(former.checkpoints[0])}."
        )
        yield "longer-is-worse", message


def _about_the_best(view: StudyView, best: TrialView) -> str | None:
    """Return a warning if the best trial may be a penalty that its objective returned early."""
    if best.state is not TrialState.COMPLETE or best.source == "added" or best.earlier:
        return None
    others = [t for t in view.trials if t.counts and t.source != "added" and t.last_step]
    if best.last_step is None:
        is_suspect = any(trial.code == best.code for trial in others)
    else:
        # It leads only by being complete: it ended early, with a value that it never reported and
        # that is worse than every unfinished trial's.
        is_suspect = (
            standings.furthest_complete(view) < (view.horizon_of(best) or 0) / 2
            and best.final_values != view.reported_score(best)
            and all(_is_worse(view, best, trial) for trial in others if not trial.state.finished)
            and any(not trial.state.finished for trial in others)
        )
    if not is_suspect:
        return None
    return (
        f"The best trial, {best.number}, returned {show_values(best.final_values or ())} after "
        f"{count(standings.reached(view, best), view.unit)}. If that value is a penalty and not a "
        f"result, discard the trial, and have the objective call trial.prune() instead."
    )


def _is_worse(view: StudyView, trial: TrialView, other: TrialView) -> bool:
    return dominates(view.score(other) or (math.nan,), view.score(trial) or (), view.directions)


def nothing_to_judge(view: StudyView) -> str | None:
    name, complete = view.settings.scheduler.name, view.by_state[TrialState.COMPLETE]
    # With no horizon, `Auto` is a search among final values by design.
    if len(complete) != _TRIALS_TO_SEE_A_PATTERN or name in ("NopScheduler", "WithinSizes"):
        return None
    if (name == "Auto" and not view.horizon) or any(trial.curve for trial in view.trials):
        return None
    return (
        f"{name} can never act in this study, as the objective makes no report. "
        f"{remedies(view).report}"
    )


def misfit_steps(view: StudyView, trial: TrialView) -> str | None:
    horizon, unit, last = view.horizon_of(trial), view.unit, trial.last_step or 0
    if not view.settings.ordered or horizon is None or last >= horizon or trial.earlier:
        return None
    steps = trial.curve.steps
    if steps[0] == 0 and len(steps) > 1 and last + steps[1] == horizon:
        return (
            f"Trial {trial.number} reported {unit} 0 to {last}, but the horizon is {horizon}. A "
            "step is the amount trained so far, so counting from 0 makes every decision late and "
            f"the budget too large. {remedies(view).count_from_one}"
        )
    complete = view.by_state[TrialState.COMPLETE]
    if len(complete) == _TRIALS_TO_SEE_A_PATTERN and all(
        each.last_step == last and each.horizon == horizon for each in complete.values()
    ):
        return (
            f"Every complete trial has ended at {unit} {last}, but the horizon is {horizon}. "
            f"Schedulers plan by the horizon: set horizon={last}, or "
            f"{remedies(view).end_at_the_horizon}."
        )
    return None


def reports_oppose_results(view: StudyView) -> str | None:
    complete = view.by_state[TrialState.COMPLETE]
    if len(complete) not in _COMPARED_AT or view.settings.scheduler.name == "NopScheduler":
        return None
    for index in range(len(view.directions)):
        scores = ((view.reported_score(trial), trial.final_values) for trial in complete.values())
        pairs = [(last[index], result[index]) for last, result in scores if last and result]
        if _are_opposed([pair for pair in pairs if math.isfinite(sum(pair))]):
            last, result = pairs[0]
            return (
                "The higher a trial's last report, the lower the value that it returns (one "
                f"reported {show(last)} and returned {show(result)}). The scheduler judges reports "
                "in the study's direction, so it stops the best trials first. Report what you "
                "return, and put other numbers in metrics=."
            )
    return None


def _are_opposed(pairs: list[tuple[float, float]]) -> bool:
    """Whether the correlation is negative beyond doubt, by Fisher's transformation."""
    try:
        correlation = statistics.correlation(*zip(*pairs, strict=True)) if len(pairs) > 3 else 0
    except (statistics.StatisticsError, OverflowError):
        return False
    return len(pairs) > 3 and correlation < -math.tanh(_STANDARD_ERRORS / math.sqrt(len(pairs) - 3))
