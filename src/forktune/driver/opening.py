"""From a `Study`'s arguments to a driver on a study that exists."""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from forktune.checkpoints.places import checked_place, store_for
from forktune.checkpoints.scratch import remove_with
from forktune.core import checks
from forktune.core.aggregate import Aggregate
from forktune.core.cooldown import checked_cooldown
from forktune.core.engine.setup import settings_after
from forktune.core.errors import ForktuneError, InvalidArgumentError, StorageError
from forktune.core.ranking import checked_directions
from forktune.core.requests import Configure
from forktune.core.sampler import Sampler
from forktune.core.scheduler import Scheduler
from forktune.core.settings import INSTANCE, Score, Settings
from forktune.core.sizes import checked_size, checked_sizes
from forktune.driver.cached_view import AlteredError
from forktune.driver.driver import Driver
from forktune.driver.plugins import PluginFinder
from forktune.storage import MEMORY, open_log, study_names
from forktune.storage.urls import hide_passwords, is_url

_DEFAULT_KEEP_BEST = 3


def create_or_reopen(
    name: str,
    storage: str | os.PathLike[str],
    scheduler: Scheduler | None,
    sampler: Sampler | None,
    **arguments: Any,
) -> Driver:
    """`arguments` are the other settings, with None for those that were left out."""
    from forktune.samplers import default_sampler
    from forktune.schedulers import NopScheduler

    require_posix()
    name = checks.label("The study's name", name)
    log = open_log(storage, name)
    given = _checked(arguments, log.path)
    if scheduler is not None:
        given["scheduler"] = instance("scheduler", scheduler, Scheduler).recipe()
    sampler_is_default = sampler is None
    if sampler is not None:
        given["sampler"] = instance("sampler", sampler, Sampler).recipe()
    else:
        sampler = (scheduler.default_sampler() if scheduler else None) or default_sampler()
    defaults: dict[str, Any] = {"scheduler": NopScheduler().recipe(), "sampler": sampler.recipe()}
    defaults["rehearse"] = True
    if len(given.get("directions", ())) <= 1:
        defaults["keep_best"] = _DEFAULT_KEEP_BEST
        if scheduler and given.get("unit") != INSTANCE:
            defaults["score"] = scheduler.default_score()
    new = Settings(
        name=name,
        uid=secrets.token_hex(4),
        sampler_is_default=sampler_is_default,
        direction_is_default="directions" not in given,
        score_is_default="score" not in given,
        forks_integers=False,
        **(defaults | given),
    )
    driver = Driver(log, PluginFinder(scheduler, sampler))
    try:
        _configure(driver, Configure(new, frozenset(given), needs_place=log.shared))
    except BaseException:
        driver.close()
        raise
    if storage == MEMORY and "checkpoints" not in given:
        remove_with(driver, driver.store.root)
    return driver


def open_existing(name: str | None, storage: str | os.PathLike[str]) -> Driver:
    """With no name, the database's only study."""
    names, place = study_names(storage), hide_passwords(storage)
    if name is None and len(names) == 1:
        name = names[0]
    if name is None or name not in names:
        held = f"It holds {', '.join(map(repr, names))}." if names else "It holds no study."
        if name is None:
            raise StorageError(f"{place} does not hold exactly one study, so name one. {held}")
        raise StorageError(f"{place} has no study named {name!r}. {held}")
    driver = Driver(open_log(storage, name), PluginFinder())
    # An edited study opens so that `verify` can say what the edit changed. All else refuses it.
    with suppress(AlteredError), driver.reading() as view:
        if not view.position:
            raise StorageError(f"Study {name!r} in {place} has lost its events. Restore a backup.")
    return driver


def require_posix() -> None:
    if sys.platform == "win32" or os.name == "nt":
        raise ForktuneError("forktune does not run on Windows itself, so run it in WSL.")


def _configure(driver: Driver, request: Configure) -> None:
    with driver.reading() as view:
        # A refusal must not leave a new file.
        settings = settings_after(view, driver.plugins, request)
        placed = view.position and view.settings.checkpoints
    # Before the log names the place, so that whoever reads of it can find it.
    made = None
    if not placed and (driver.log.shared or is_url(settings.checkpoints)):
        made = store_for(settings, driver.log).establish()
    driver.submit(request)
    if made and made.name != driver.store.name:  # Another process made the study first.
        made.delete_all()


def _checked(arguments: dict[str, Any], database: Path | None) -> dict[str, Any]:
    checkers: dict[str, Any] = {
        "directions": checked_directions,
        "unit": lambda unit: checks.label("unit", unit),
        "horizon": lambda horizon: checks.whole("horizon", horizon, minimum=1),
        "seed": lambda seed: checks.whole("seed", seed),
        "replicates": lambda replicates: checks.whole(
            "replicates", replicates, minimum=1, maximum=checks.MAX_REPLICATES
        ),
        "fan_sync_steps": lambda steps: checks.whole("fan_sync_steps", steps, minimum=1),
        "aggregate": lambda how: checks.one_of("aggregate", how, get_args(Aggregate)),
        "score": lambda score: checks.one_of("score", score, get_args(Score)),
        "keep_best": lambda size: checks.whole("keep_best", size, minimum=1),
        "rehearse": lambda flag: checks.flag("rehearse", flag),
        "sizes": checked_sizes,
        "target": lambda size: checked_size("target", size),
        "cooldown": checked_cooldown,
        "rerun": lambda rerun: rerun,
        "checkpoints": lambda folder: checked_place(folder, database),
    }
    return {name: checkers[name](value) for name, value in arguments.items() if value is not None}


def instance(name: str, value: Any, kind: type) -> Any:
    if isinstance(value, type) and issubclass(value, kind):
        raise InvalidArgumentError(f"{name} must be an instance: write {value.__name__}(...).")
    if not isinstance(value, kind):
        raise checks.refuse(name, f"a forktune.{kind.__name__}", value)
    return value
