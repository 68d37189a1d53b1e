"""One trial's story, told from the log."""

from collections.abc import Callable, Iterator, Sequence

from forktune.core import events
from forktune.core.decisions import Fork, Pause, Restart, ShrinkPerturb
from forktune.core.events import Checkpoint, Event
from forktune.core.records import TrialView
from forktune.core.result import Result, result_of
from forktune.core.sizes import show_size
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step, count, printable, show, show_constraints, show_values
from forktune.results.failures import error_of, place_of
from forktune.results.masking import Mask
from forktune.results.rehearsal import checks_on, who_discarded

_FIRST_TURNS, _LAST_TURNS = 2, 4
_MOST_LISTED = 8


def story(
    view: StudyView,
    own: Sequence[Event],
    trial: TrialView,
    locate: Callable[[Checkpoint], str],
    best: TrialView | None,
    mask: Mask | None = None,
    *,
    interrupted: bool = False,
) -> str:
    """`own` are the events about `trial`, of which a run of reports needs only its last.

    It is `interrupted` if the log has it as running, though its run has died.
    """
    mask = mask or Mask.of(view)
    result, turns = result_of(view, trial), list(_turns(view, trial, own))
    if (skipped := len(turns) - _FIRST_TURNS - _LAST_TURNS) > 1:
        turns[_FIRST_TURNS:-_LAST_TURNS] = [f"({skipped} more pauses, resumes or other turns.)"]
    lines = [
        _headline(view, trial, result, best, "interrupted" if interrupted else trial.state),
        *_discards(trial),
        *_size(trial),
        *_beginning(view, trial, locate),
        *_late_params(view, trial),
        *turns,
        *["Its run has died or fallen silent. The next run takes it up again."] * interrupted,
        *_ending(view, mask.trial(trial) if trial.failure else trial),
        *checks_on(view, trial),
        *_replicates(view, result),
        *_offspring(view, trial),
        *_result(view, trial, result),
    ]
    masked = map(mask, lines)
    return "\n".join(line if line.isprintable() else printable(line) for line in masked)


def _headline(
    view: StudyView, trial: TrialView, result: Result, best: TrialView | None, state: str
) -> str:
    score = f", with {show_values(result.values)}" if result.values else ""
    if len(view.directions) > 1:
        standing = ", on the Pareto front" if trial.number in view.leaders else ""
    else:
        standing = ", the best of the study" if best is trial else ""
    state = "has failed" if trial.state is TrialState.FAILED else f"is {state}"
    if result.values and result.step not in (None, trial.last_step):
        score += f" at {view.unit} {result.step}"
    if not result.feasible:
        standing += f", and is infeasible: {show_constraints(result.constraints)}"
    return f"Trial {trial.number} {state}{score}{standing}."


def _discards(trial: TrialView) -> Iterator[str]:
    for root, reason in trial.discards.items():
        how = f"with its ancestor, trial {root}"
        how = f"by {who_discarded(reason)}" if root == trial.number else how
        yield f"Discarded {how}, so it counts for nothing" + (f": {reason}" if reason else ".")


def _size(trial: TrialView) -> Iterator[str]:
    if trial.size:
        yield f"Its size is {show_size(trial.size)}. {trial.size_reason or ''}".rstrip()


def _beginning(
    view: StudyView, trial: TrialView, locate: Callable[[Checkpoint], str]
) -> Iterator[str]:
    if (origin := trial.origin) is None:
        how = {"enqueued": "Enqueued", "added": "Added from elsewhere"}.get(trial.source, "Sampled")
        if trial.number == view.baseline and trial.has_defaults:
            how = "It is the baseline, and took the defaults. It ran"
        elif trial.guide:
            how += f" from {trial.guide},"
        params = ", ".join(f"{name}={show(value)}" for name, value in trial.params.items())
        yield f"{how} with {params or 'no parameters'}."
        return
    donor = view.trials[origin.parent]
    refs = " and ".join(map(locate, origin.checkpoints))
    source = f"from its checkpoint {refs}" if refs else "with no checkpoint, to start from 0"
    if isinstance(mode := origin.restart, ShrinkPerturb):
        source += f", shrunk by {mode.shrink:g} with noise {mode.noise:g}"
    yield f"Forked from trial {donor.number} at {view.unit} {origin.parent_step}, {source}."
    yield f"Why: {origin.reason}"
    changes = [
        f"{name} {show(donor.params[name])} -> {show(value)}"
        if value != donor.params[name]
        else f"{name} {show(value)} (kept)"
        for name, value in trial.params.items()
        if name in donor.params
    ]
    yield f"Parameters: {', '.join(changes) or 'none'}."


def _late_params(view: StudyView, trial: TrialView) -> Iterator[str]:
    for name, step in trial.late_params.items():
        yield f"The objective first asked for {name} at {view.unit} {step}."


def _turns(view: StudyView, trial: TrialView, own: Sequence[Event]) -> Iterator[str]:
    """What happened between its start and its end."""
    step, unpaused = 0, False
    woken: str | None = None
    # A fan's replicates stop for each other all the time, which is no part of its story.
    set_aside = False
    endings = [event for event in own if isinstance(event, events.Ended)]
    last_ending = endings[-1] if endings and trial.state.finished else None
    for event in own:
        match event:
            case events.Reported() | events.Aggregated():
                step = event.step
            case events.Started():
                step = event.start_step
                if set_aside:
                    yield _line(view, "Resumed", step, woken)
                set_aside, woken = False, None
            case events.Woken():
                woken = event.reason
            case events.Resumed():
                set_aside, woken = True, event.reason
            case events.Ended() if event is not last_ending:
                why = error_of(event.failure) if event.failure else event.reason or ""
                yield _line(view, event.state.capitalize(), step, why.partition("\n")[0])
            case events.TrialDiscarded() if not trial.discarded:
                yield _line(view, "Discarded", step, event.reason)
            case events.Overwritten():
                yield event.reason
            case events.TrialRestored():
                yield "Restored by the user."
            case events.Paused():
                set_aside = True
                yield _line(view, "Paused", step, event.reason)
            case events.Released() if event.cause != "held":
                set_aside = True
                yield _line(
                    view, "Lost" if event.cause == "lost" else "Stopped", step, event.reason
                )
            case events.Reprieved(verdict=str(verdict)):
                yield _line(view, "Spared while it improved", step, verdict)
            case events.Decided(decision=Fork() | Restart(), overruled=str(why)):
                yield _line(view, "Not forked", step, why)
            case events.Decided(decision=Pause(else_prune=False), overruled=str(why)) if (
                not unpaused
            ):
                unpaused = True
                yield _line(view, "Not paused", step, why)
            case events.Decided(decision=Fork(replace=False) | Restart(replace=False) as fork):
                yield _line(view, "Trained on beside a new fork", step, fork.reason)
    if woken:
        yield f"Waiting for a worker: {woken}"


def _ending(view: StudyView, trial: TrialView) -> Iterator[str]:
    step = trial.start_step if trial.last_step is None else trial.last_step
    if trial.source == "added":
        return
    if trial.state is TrialState.COMPLETE and not trial.reason:
        trained = count(len(trial.curve), "report")
        if not trial.curve:
            yield "Completed by returning its value."
        elif view.settings.ordered:
            yield f"Completed at {view.unit} {step}, after {trained}."
        else:
            yield f"Completed after {trained}."
    elif trial.state.finished:
        failure = trial.failure if trial.state is TrialState.FAILED else None
        # An exception's traceback stays in `reason`.
        raised = failure if failure and failure.type else None
        first, *more = (error_of(raised) if raised else trial.reason or "").split("\n")
        yield _line(view, trial.state.capitalize(), step, first)
        yield from filter(None, more if len(more) <= 4 else [*more[:1], *more[-3:]])
        if raised:
            yield from filter(None, [raised.file and f"Raised in {place_of(raised)}", raised.hint])


def _replicates(view: StudyView, result: Result) -> Iterator[str]:
    if len(scores := result.replicate_values) > 1 and result.values:
        listed = "; ".join(show_values(score) if score else "none yet" for score in scores)
        yield f"It is judged on the {view.settings.aggregate} of its replicates: {listed}."


def _offspring(view: StudyView, trial: TrialView) -> Iterator[str]:
    origins = (view.trials[child].origin for child in trial.children)
    listed = [f"{o.trial} (at {view.unit} {o.parent_step})" for o in origins if o]
    if listed:
        yield f"Donor to trial {_some_of(listed)}."


def caveats(
    unknown_constraints: Sequence[str], outdated: bool, commit: str | None = None
) -> Iterator[str]:
    """Yield what a reader should know before relying on a score."""
    if names := " or ".join(unknown_constraints):
        yield f"Its scored report has no value for the constraint {names}, so that may be broken."
    if outdated:
        at = f", at commit {commit[:10]}" if commit else ""
        yield f"It ran under an earlier version of the objective{at}."


def _result(view: StudyView, trial: TrialView, result: Result) -> Iterator[str]:
    for kind, named in {"Metrics": result.metrics, "Constraints": result.constraints}.items():
        if result.values and named:
            listed = [f"{name}={show(value)}" for name, value in named.items()]
            where = "" if result.step is None else f" at {view.unit} {result.step}"
            yield f"{kind}{where}: {_some_of(listed)}."
    if result.rejected:
        yield "Its own objective rejected it, so it cannot win."
    commit = trial.code.commit if trial.code else None
    yield from caveats(result.unknown_constraints * bool(result.values), result.is_outdated, commit)


def _some_of(listed: Sequence[str]) -> str:
    more = f" and {len(listed) - _MOST_LISTED} more" if len(listed) > _MOST_LISTED else ""
    return ", ".join(listed[:_MOST_LISTED]) + more


def _line(view: StudyView, what: str, step: int, reason: str | None) -> str:
    tail = f": {reason.removeprefix(at_step(view.unit, step))}" if reason else "."
    return f"{what} at {view.unit} {step}{tail}"
