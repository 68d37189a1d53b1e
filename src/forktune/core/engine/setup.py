"""Creating and reopening a study, and settling the limits of a run."""

from typing import Any

import msgspec

from forktune.core import checks
from forktune.core.direction import rising_trials
from forktune.core.engine import sizes, steering
from forktune.core.engine.turn import Plugins, Turn
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Configured, Learnt, RunBegan
from forktune.core.requests import BeginRun, Configure, Learn
from forktune.core.scheduler import Scheduler, capabilities_of
from forktune.core.settings import Limits, Settings
from forktune.core.view import StudyView

CHANGEABLE = frozenset(
    {"scheduler", "sampler", "horizon", "keep_best", "rehearse", "sizes", "target"}
)


def configure(turn: Turn, request: Configure) -> None:
    view = turn.view
    settings = settings_after(view, turn.plugins, request)
    if not view.position:
        _take_up(turn, Configured(settings), new_scheduler=True)
    elif settings != (stored := view.settings):
        updated = turn.plugins.up_to_date(stored).scheduler
        same = settings.scheduler in (stored.scheduler, updated)
        keeps_state = same and settings.scheduler != stored.scheduler
        _take_up(turn, Configured(settings, keeps_state), new_scheduler=not same)
        if stored.horizon and settings.horizon and stored.horizon < settings.horizon:
            steering.reopen_after_raising(turn, stored.horizon)


def learn(turn: Turn, request: Learn) -> None:
    for source in request.sources:
        if source.uid not in {known.uid for known in turn.view.sources}:
            turn.emit(Learnt(source))


def _take_up(turn: Turn, event: Configured, *, new_scheduler: bool) -> None:
    turn.emit(event)
    if new_scheduler:
        # Consulting it records its first state, which an undone request can go back to.
        turn.consult(lambda scheduler: None)


def begin_run(turn: Turn, request: BeginRun) -> None:
    if request.code != turn.view.code:
        turn.emit(RunBegan(request.code))


def settings_after(view: StudyView, plugins: Plugins, request: Configure) -> Settings:
    settings = _merged(view, request) if view.position else request.settings
    settings = sizes.checked_settings(view, settings)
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


def _merged(view: StudyView, request: Configure) -> Settings:
    """The stored settings with the changes that are allowed; an error for any other."""
    stored = view.settings
    given = {name: getattr(request.settings, name) for name in sorted(request.given)}
    unplaced = request.needs_place and stored.checkpoints is None
    changeable = CHANGEABLE | {"checkpoints"} if unplaced else CHANGEABLE
    if stored.direction_is_default and "directions" in given:
        given["direction_is_default"] = False
        changeable |= {"direction_is_default"}
        changeable |= (
            {"directions"} if len(given["directions"]) == 1 and rising_trials(view) else set()
        )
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
    forks = capabilities_of(scheduler).forks
    if _bounds_forks(limits) or limits.trials is None or forks is False:
        return limits
    if horizon is not None:
        return msgspec.structs.replace(
            limits, max_forks=limits.trials * scheduler.fork_points(horizon)
        )
    # A scheduler that never said that it forks cannot be asked for a bound, but still needs one.
    return limits if forks else msgspec.structs.replace(limits, max_forks=limits.trials)


def require_an_end(scheduler: Scheduler, limits: Limits, *, ends_otherwise: bool) -> None:
    """Refuse a run that would never stop."""
    name, capabilities = type(scheduler).__name__, capabilities_of(scheduler)
    if not (limits.trials or limits.budget or limits.max_cost or ends_otherwise):
        raise InvalidArgumentError(
            "A run needs a limit. Pass trials=, budget=, max_cost= or timeout=."
        )
    scheduler.check_limits(limits)
    if limits.trials is None and capabilities.needs_trials:
        raise InvalidArgumentError(f"{name} needs trials=, the size of its population.")
    if capabilities.forks and not _bounds_forks(limits) and limits.trials is not None:
        raise InvalidArgumentError(
            f"{name} could fork without end. Pass max_forks= or budget=, or set a horizon."
        )


def _bounds_forks(limits: Limits) -> bool:
    return (limits.max_forks, limits.budget, limits.max_cost) != (None, None, None)


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return repr(value[0] if len(value) == 1 else list(value))
    return repr(value)
