"""What a transaction's events show that the user should hear of. The engine itself never warns."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, cast

from forktune.core import events, returns, standings
from forktune.core.decisions import Pause
from forktune.core.direction import doubt_about_direction
from forktune.core.engine import Turn, fans, steering
from forktune.core.remedies import remedies
from forktune.core.requests import BeginRun, Configure, Fail, Finish, Learn, Request
from forktune.core.result import returned_unsaved
from forktune.core.settings import Settings
from forktune.core.states import TrialState
from forktune.core.wording import Caution, show_trials, show_values
from forktune.diagnostics import objective, rehearsal
from forktune.diagnostics.codes import Code

Notice: TypeAlias = tuple[Code, str]
Notices: TypeAlias = Iterator[Notice]


def handle_and_notice(turn: Turn, request: Request, handle: Callable[[], Any]) -> tuple[Any, Any]:
    """Return the reply of `handle`, and the warnings to give once the turn is committed."""
    view = turn.view
    settings, code = view.settings if view.position else None, view.code
    reply, found = handle(), list[Notice]()
    match request:
        case Configure():
            found += _opened(turn, request, settings or view.settings)
        case BeginRun(now) if now.fingerprint and now.fingerprint != (code and code.fingerprint):
            found += _objective_changed(turn)
        case Learn() if turn.has_sampler and not turn.sampler.uses_learn_from:
            name = type(turn.sampler).__name__
            message = f"{name} does not use learn_from. TpeSampler, GpSampler and Auto's own do."
            found.append(("earlier-study-unused", message))
        case Finish() if turn.events:
            found += _return_unused(turn, request)
    for event in turn.events:
        if check := _BY_EVENT.get(type(event)):
            found += check(turn, event, request)
    return reply, found


def _of_plugin(cautions: Iterable[str]) -> Notices:
    for text in cautions:
        yield cast(Code, text.code) if isinstance(text, Caution) else "plugin", str(text)


def _opened(turn: Turn, request: Configure, stored: Settings) -> Notices:
    view, settings, default = turn.view, turn.view.settings, request.settings.sampler
    yield from _of_plugin(turn.plugins.cautions(settings))
    is_new = settings.scheduler not in (stored.scheduler, turn.plugins.up_to_date(stored).scheduler)
    is_unsaid = settings.sampler_is_default is None and "sampler" not in request.given
    if is_new and is_unsaid and settings.sampler.name != default.name:
        message = (
            f"The study keeps its sampler, {settings.sampler.name}. A new study under "
            f"{settings.scheduler.name} would have {default.name}: pass sampler= to choose."
        )
        yield "sampler-kept", message
    if stored.horizon and stored.horizon < (settings.horizon or 0):
        reopened = {event.trial for event in turn.events if isinstance(event, events.Resumed)}
        reopened |= {event.parent for event in turn.events if isinstance(event, events.Forked)}
        left = {trial.number for trial in steering.short_of_the_horizon(view)} - reopened
        best = next((t.number for t in standings.ordered(view) if t.number in reopened | left), -1)
        if best in left:
            message = (
                f"The horizon was raised from {stored.horizon} to {view.horizon}. Trial {best}, "
                "the best that reached the old one, has no checkpoint to go on from, and will rank "
                "behind any trial that reaches the new horizon. To train it again, call "
                + ("enqueue with its values." if settings.cooldown else f"resume({best}).")
            )
            yield "horizon-not-reached", message


def _objective_changed(turn: Turn) -> Notices:
    view, code = turn.view, turn.view.code
    assert code
    scored = [t for t in view.trials if code.differs_from(t.code) and t.counts and view.score(t)]
    if scored:
        commit = scored[-1].code and scored[-1].code.commit
        then = f", at commit {commit[:10]}" if commit and commit != code.commit else ""
        message = (
            f"The objective has changed since {show_trials([t.number for t in scored])} ran{then}. "
            "Old and new scores are ranked together. If they no longer compare, discard the old "
            "trials, or use a new study name."
        )
        yield "objective-changed", message


def _return_unused(turn: Turn, request: Finish) -> Notices:
    number, replicate, _ = request.attempt
    view, returned = turn.view, request.values
    if view.settings.score == "last" or view.settings.score_is_default or not returned:
        return
    # A rehearsal is no attempt of the trial, and what it returns is never used.
    is_own = not view.is_side_run(request.attempt)
    if is_own and returns.is_unreported(view, view.trials[number], replicate, returned):
        message = (
            f"Trial {number} returned {show_values(returned)}, which is not used: under "
            'score="best" a trial is scored by its best report. Store it with trial.set_attr.'
        )
        yield "return-unused", message


def _decided(turn: Turn, event: events.Decided, request: Request) -> Notices:
    if isinstance(event.decision, Pause) and event.overruled and turn.view.can_resume:
        fate = "is pruned" if event.decision.else_prune else "runs on"
        message = f"A trial without a checkpoint cannot pause, so it {fate}."
        yield "cannot-pause", f"{message} {remedies(turn.view).save}"


def _forked(turn: Turn, event: events.Forked, request: Request) -> Notices:
    if not (event.checkpoints or event.restart):
        message = (
            f"Trial {event.parent} has no checkpoint at {turn.view.unit} {event.parent_step}, so "
            f"its child takes only its parameters and starts from 0. {remedies(turn.view).save}"
        )
        yield "cold-fork", message


def _param_set(turn: Turn, event: events.ParamSet, request: Request) -> Notices:
    step = turn.view.trials[event.trial].late_params.get(event.name)
    if step and event.read_at is not None:
        message = (
            f"Trial {event.trial} had trained to {turn.view.unit} {step} before the objective "
            f"asked for {event.name!r}. Its schedule has that parameter only from there on. "
            "To have such trials keep the value that they had, give it as default=."
        )
        yield "late-parameter", message


def _reported(turn: Turn, event: events.Reported, request: Request) -> Notices:
    view, trial, step = turn.view, turn.view.trials[event.trial], event.step
    replica = trial.replicas[event.replicate]
    if view.is_final(replica, step):
        first = replica.curve.first_from(
            max(view.horizon_of(trial) or 0, replica.attempts[-1].start_step + 1)
        )
        if view.settings.ordered and first and first.step < step:
            message = (
                f"Trial {trial.number} reported {view.unit} {step}, after it had reached the "
                f"horizon of {trial.horizon}. It trains on unjudged, and its later value ranks "
                "against trials that stopped there. Raise the horizon, or "
                f"{remedies(view).end_at_the_horizon}."
            )
            yield "past-horizon", message
    elif trial.is_fan and replica.running and fans.reaches_sync(turn, trial, step):
        message = (
            "A replicate without a checkpoint cannot wait for the others, so it runs on and its "
            f"trial is judged afterwards. {remedies(turn.view).save}"
        )
        yield "replicate-cannot-wait", message


def _ended(turn: Turn, event: events.Ended, request: Request) -> Notices:
    view, trial = turn.view, turn.view.trials[event.trial]
    is_its_own_end = isinstance(request, Finish | Fail) and request.attempt.trial == trial.number
    if event.falls_back and (event.lost or is_its_own_end):
        cause = (event.reason or "").partition("\n")[0]
        yield (
            "horizon-not-reached",
            f"Trial {event.trial} did not reach the raised horizon. {cause}",
        )
    if trial.state is TrialState.COMPLETE and trial.curve and not view.settings.rerun:
        if message := objective.misfit_steps(view, trial):
            yield "steps-misfit", message
        if message := objective.reports_oppose_results(view):
            yield "reports-oppose-results", message
    if event.state is TrialState.COMPLETE and view.managed and view.scored(trial).trained_on:
        yield "trained-past-report", returned_unsaved(view, trial.number, trial.last_step or 0)
    if event.state is TrialState.COMPLETE and (message := objective.nothing_to_judge(view)):
        yield "never-acts", message
    if doubt := doubt_about_direction(view):
        yield "direction-unclear", doubt
    if not event.by_user:  # That may come from a process that lacks the user's own scheduler.
        yield from _of_plugin(turn.consult(lambda it: list(it.cautions_after(view, trial))))
        if trial.spaces and turn.has_sampler:
            yield from _of_plugin(turn.ask_sampler(lambda it: list(it.cautions_after(view, trial))))


_BY_EVENT: dict[type, Callable[[Turn, Any, Request], Notices]] = {
    events.Decided: _decided,
    events.Ended: _ended,
    events.Forked: _forked,
    events.Frozen: rehearsal.on_freeze,
    events.ParamSet: _param_set,
    events.Rehearsed: rehearsal.on_verdict,
    events.Reported: _reported,
}
