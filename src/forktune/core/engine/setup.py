"""Creating and reopening a study, and settling the limits of a run."""

from typing import Any

import msgspec

from forktune.core import checks
from forktune.core.engine.turn import Plugins, Turn
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Configured
from forktune.core.requests import Configure
from forktune.core.scheduler import Scheduler
from forktune.core.settings import Limits, Settings
from forktune.core.view import StudyView

CHANGEABLE = frozenset({"scheduler", "sampler", "horizon"})


def configure(turn: Turn, request: Configure) -> None:
    view = turn.view
    settings = settings_after(view, turn.plugins, request)
    if view.position and settings == view.settings:
        return
    new_scheduler = not view.position or settings.scheduler != view.settings.scheduler
    turn.emit(Configured(settings))
    if new_scheduler:
        # Consulting it records its first state, which an undone request can go back to.
        turn.consult(lambda scheduler: None)


def settings_after(view: StudyView, plugins: Plugins, request: Configure) -> Settings:
    settings = _merged(view.settings, request) if view.position else request.settings
    plugins.check(settings)
    return settings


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
    return msgspec.structs.replace(stored, **given)


def settle_limits(
    scheduler: Scheduler, horizon: int | None, trials: Any, budget: Any, max_forks: Any
) -> Limits:
    """Check the limits, and give `max_forks` its default where one can be worked out."""
    limits = Limits(
        trials=checks.optional_whole("trials", trials, minimum=1),
        budget=checks.optional_whole("budget", budget, minimum=1),
        max_forks=checks.optional_whole("max_forks", max_forks, minimum=0),
    )
    bounded = limits.max_forks is not None or limits.budget is not None
    if bounded or limits.trials is None or scheduler.forks is False:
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
    if limits.trials is None and limits.budget is None and not ends_otherwise:
        raise InvalidArgumentError("A run needs a limit. Pass trials=, budget= or timeout=.")
    if limits.trials is None and scheduler.needs_trials():
        raise InvalidArgumentError(f"{name} needs trials=, the size of its population.")
    unbounded = limits.budget is None and limits.max_forks is None
    if scheduler.forks and unbounded and limits.trials is not None:
        raise InvalidArgumentError(
            f"{name} could fork without end. Pass max_forks= or budget=, or set a horizon."
        )


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return repr(value[0] if len(value) == 1 else list(value))
    return repr(value)
