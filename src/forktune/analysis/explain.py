"""One trial's story, told from the log."""

from collections.abc import Callable, Iterator, Sequence

from forktune.core import events
from forktune.core.decisions import Fork, Pause, Restart, ShrinkPerturb
from forktune.core.events import Checkpoint, Event
from forktune.core.records import TrialView
from forktune.core.results import replicate_scores
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step, count, printable, show, show_constraints, show_values

_FIRST_TURNS, _LAST_TURNS = 2, 4


def story(
    view: StudyView,
    own: Sequence[Event],
    trial: TrialView,
    locate: Callable[[Checkpoint], str],
    best: TrialView | None,
) -> str:
    """`own` are the events about `trial`, of which a run of reports needs only its last."""
    turns = list(_turns(view, trial, own))
    if (skipped := len(turns) - _FIRST_TURNS - _LAST_TURNS) > 1:
        turns[_FIRST_TURNS:-_LAST_TURNS] = [f"({skipped} more pauses, resumes or other turns.)"]
    lines = [
        _headline(view, trial, best),
        *_discards(trial),
        *_beginning(view, trial, locate),
        *_late_params(view, trial),
        *turns,
        *_ending(view, trial),
        *_replicates(view, trial),
        *_offspring(view, trial),
        *_code(view, trial),
    ]
    return "\n".join(line if line.isprintable() else printable(line) for line in lines)


def _headline(view: StudyView, trial: TrialView, best: TrialView | None) -> str:
    values = view.score(trial)
    score = f", with {show_values(values)}" if values else ""
    if len(view.directions) > 1:
        standing = ", on the Pareto front" if trial.number in view.leaders else ""
    else:
        standing = ", the best of the study" if best is trial else ""
    state = "has failed" if trial.state is TrialState.FAILED else f"is {trial.state}"
    if values and (step := view.scored_step(trial)) not in (None, trial.last_step):
        score += f" at {view.unit} {step}"
    if trial.violation:
        standing += f", and is infeasible: {show_constraints(trial.constraints)}"
    return f"Trial {trial.number} {state}{score}{standing}."


def _discards(trial: TrialView) -> Iterator[str]:
    for root, reason in trial.discards.items():
        how = "by the user" if root == trial.number else f"with its ancestor, trial {root}"
        yield f"Discarded {how}, so it counts for nothing" + (f": {reason}" if reason else ".")


def _beginning(
    view: StudyView, trial: TrialView, locate: Callable[[Checkpoint], str]
) -> Iterator[str]:
    if (origin := trial.origin) is None:
        how = {"enqueued": "Enqueued", "added": "Added from elsewhere"}.get(trial.source, "Sampled")
        if trial.number == view.baseline:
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
                yield _line(view, event.state.capitalize(), step, event.reason)
            case events.TrialDiscarded() if not trial.discarded:
                yield _line(view, "Discarded", step, event.reason)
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
    if trial.state is TrialState.COMPLETE and not trial.earlier:
        trained = count(len(trial.curve), "report")
        if not trial.curve:
            yield "Completed by returning its value."
        elif view.settings.ordered:
            yield f"Completed at {view.unit} {step}, after {trained}."
        else:
            yield f"Completed after {trained}."
    elif trial.state.finished:
        # The traceback stays in `reason`.
        summary, *hints = (trial.reason or "").partition("\nTraceback")[0].split("\n")
        yield _line(view, trial.state.capitalize(), step, summary)
        yield from filter(None, hints if len(hints) <= 4 else [*hints[:1], *hints[-3:]])


def _replicates(view: StudyView, trial: TrialView) -> Iterator[str]:
    if trial.is_fan and view.score(trial):
        scores = replicate_scores(view, trial)
        listed = "; ".join(show_values(score) if score else "none yet" for score in scores)
        yield f"It is judged on the {view.settings.aggregate} of its replicates: {listed}."


def _offspring(view: StudyView, trial: TrialView) -> Iterator[str]:
    origins = (view.trials[child].origin for child in trial.children)
    listed = [f"{o.trial} (at {view.unit} {o.parent_step})" for o in origins if o]
    if listed:
        more = f" and {len(listed) - 8} more" if len(listed) > 8 else ""
        yield f"Donor to trial {', '.join(listed[:8])}{more}."


def _code(view: StudyView, trial: TrialView) -> Iterator[str]:
    if trial.code and view.code and trial.code.fingerprint != view.code.fingerprint:
        at = f", at commit {trial.code.commit[:10]}" if trial.code.commit else ""
        yield f"It ran under an earlier version of the objective{at}."


def _line(view: StudyView, what: str, step: int, reason: str | None) -> str:
    tail = f": {reason.removeprefix(at_step(view.unit, step))}" if reason else "."
    return f"{what} at {view.unit} {step}{tail}".partition("\nTraceback")[0]
