"""Creating and reopening a study, and settling the limits of a run."""

from typing import Any

import msgspec

from forktune.core import checks
from forktune.core.engine import steering
from forktune.core.engine.turn import Plugins, Turn
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Configured, Learnt, RunBegan
from forktune.core.requests import BeginRun, Configure, Learn
from forktune.core.sampler import Sampler
from forktune.core.scheduler import Scheduler
from forktune.core.settings import Limits, Recipe, Settings
from forktune.core.view import StudyView
from forktune.core.wording import show_trials

CHANGEABLE = frozenset({"scheduler", "sampler", "horizon", "keep_best"})


def configure(turn: Turn, request: Configure) -> None:
    view = turn.view
    settings = settings_after(view, turn.plugins, request)
    turn.caution(turn.plugins.cautions(settings))
    if not view.position:
        _take_up(turn, Configured(settings), new_scheduler=True)
    elif settings != (stored := view.settings):
        updated = turn.plugins.up_to_date(stored).scheduler
        same = settings.scheduler in (stored.scheduler, updated)
        keeps_state = same and settings.scheduler != stored.scheduler
        _take_up(turn, Configured(settings, keeps_state), new_scheduler=not same)
        if not same and "sampler" not in request.given:
            _warn_if_sampler_stays(turn, request.settings.sampler)
        if stored.horizon and settings.horizon and stored.horizon < settings.horizon:
            steering.reopen_after_raising(turn, stored.horizon)


def learn(turn: Turn, request: Learn) -> None:
    if turn.has_sampler and type(turn.sampler).guide is Sampler.guide:
        name = type(turn.sampler).__name__
        turn.caution([f"{name} does not use learn_from. TpeSampler, GpSampler and Auto's own do."])
    for source in request.sources:
        if source.uid not in {known.uid for known in turn.view.sources}:
            turn.emit(Learnt(source))


def _take_up(turn: Turn, event: Configured, *, new_scheduler: bool) -> None:
    turn.emit(event)
    if new_scheduler:
        # Consulting it records its first state, which an undone request can go back to.
        turn.consult(lambda scheduler: None)


def _warn_if_sampler_stays(turn: Turn, default: Recipe) -> None:
    settings = turn.view.settings
    if settings.sampler_is_default is None and settings.sampler.name != default.name:
        turn.notices["sampler"] = (
            f"The study keeps its sampler, {settings.sampler.name}. A new study under "
            f"{settings.scheduler.name} would have {default.name}: pass sampler= to choose."
        )


def begin_run(turn: Turn, request: BeginRun) -> None:
    view, code = turn.view, request.code
    if code == (last := view.code):
        return
    turn.emit(RunBegan(code))
    if not code.fingerprint or (last and last.fingerprint == code.fingerprint):
        return
    scored = [
        trial
        for trial in view.trials
        if trial.code
        and _differ(trial.code.fingerprint, code.fingerprint)
        and trial.counts
        and view.score(trial)
    ]
    if scored:
        commit = scored[-1].code and scored[-1].code.commit
        then = f", at commit {commit[:10]}" if commit and commit != code.commit else ""
        turn.notices[f"objective {code.fingerprint}"] = (
            f"The objective has changed since {show_trials([t.number for t in scored])} ran{then}. "
            "Old and new scores are ranked together. If they no longer compare, discard the old "
            "trials, or use a new study name."
        )


def _differ(one: str | None, other: str) -> bool:
    """Whether two fingerprints show an edit. Those of different versions of Python never do."""
    if one is None:
        return False
    kinds = {fingerprint.partition(":")[0] for fingerprint in (one, other)}
    return one != other and (len(kinds) == 1 or "program" in kinds)


def settings_after(view: StudyView, plugins: Plugins, request: Configure) -> Settings:
    settings = _merged(view.settings, request) if view.position else request.settings
    _check_scoring(settings)
    plugins.check(settings)
    return settings


def _check_scoring(settings: Settings) -> None:
    several = len(settings.directions) > 1
    if settings.score == "best" and (several or not settings.ordered):
        cause = "there are several objectives" if several else "steps are instances"
        raise InvalidArgumentError(
            f'score="best" picks one report of each trial, and when {cause} none is the best. '
            "Leave it out."
        )
    if settings.keep_best > 1 and several:
        raise InvalidArgumentError(
            "With several objectives the checkpoints of the whole Pareto front are kept. Leave "
            "keep_best out."
        )


def _merged(stored: Settings, request: Configure) -> Settings:
    """The stored settings with the changes that are allowed; an error for any other."""
    given = {name: getattr(request.settings, name) for name in sorted(request.given)}
    unplaced = request.needs_place and stored.checkpoints is None
    changeable = CHANGEABLE | {"checkpoints"} if unplaced else CHANGEABLE
    for name, value in given.items():
        if name not in changeable and value != getattr(stored, name):
            argument = "direction" if name == "directions" else name
            raise InvalidArgumentError(
                f"Study {stored.name!r} is stored with {argument}={_shown(getattr(stored, name))}, "
                f"but {argument}={_shown(value)} was given. Leave it out, or use a new study name."
            )
    if "sampler" in given:
        if stored.sampler_is_default or given["sampler"] != stored.sampler:
            given["sampler_is_default"] = False
    elif stored.sampler_is_default and given.get("scheduler", stored.scheduler) != stored.scheduler:
        given["sampler"] = request.settings.sampler
    return msgspec.structs.replace(stored, **given)


def settle_limits(
    scheduler: Scheduler,
    horizon: int | None,
    trials: Any,
    budget: Any,
    max_forks: Any,
    max_cost: Any = None,
) -> Limits:
    """Check the limits, and give `max_forks` its default where one can be worked out."""
    limits = Limits(
        trials=checks.optional_whole("trials", trials, minimum=1),
        budget=checks.optional_whole("budget", budget, minimum=1),
        max_forks=checks.optional_whole("max_forks", max_forks, minimum=0),
        max_cost=None if max_cost is None else checks.positive("max_cost", max_cost),
    )
    if _bounds_forks(limits) or limits.trials is None or scheduler.forks is False:
        return limits
    if horizon is not None:
        return msgspec.structs.replace(
            limits, max_forks=limits.trials * scheduler.fork_points(horizon)
        )
    # A scheduler that never said that it forks cannot be asked for a bound, but still needs one.
    return limits if scheduler.forks else msgspec.structs.replace(limits, max_forks=limits.trials)


def require_an_end(scheduler: Scheduler, limits: Limits, *, ends_otherwise: bool) -> None:
    """Refuse a run that would never stop."""
    name = type(scheduler).__name__
    if not (limits.trials or limits.budget or limits.max_cost or ends_otherwise):
        raise InvalidArgumentError(
            "A run needs a limit. Pass trials=, budget=, max_cost= or timeout=."
        )
    scheduler.check_limits(limits)
    if limits.trials is None and scheduler.needs_trials():
        raise InvalidArgumentError(f"{name} needs trials=, the size of its population.")
    if scheduler.forks and not _bounds_forks(limits) and limits.trials is not None:
        raise InvalidArgumentError(
            f"{name} could fork without end. Pass max_forks= or budget=, or set a horizon."
        )


def _bounds_forks(limits: Limits) -> bool:
    return (limits.max_forks, limits.budget, limits.max_cost) != (None, None, None)


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return repr(value[0] if len(value) == 1 else list(value))
    return repr(value)
