"""Giving a trial its size, and the rules that a study with sizes keeps."""

from abc import abstractmethod
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from forktune.core.engine.turn import Turn, blame
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Created, Sized
from forktune.core.records import TrialView
from forktune.core.sampler import Sampler
from forktune.core.settings import Limits, Recipe, Settings
from forktune.core.sizes import HORIZON, Size, require_same_keys, show_size, size_key
from forktune.core.view import StudyView

_SCHEDULER, _SAMPLER = "WithinSizes", "AcrossSizes"


class SizingSampler(Sampler):
    """A sampler that also chooses each trial's size."""

    @abstractmethod
    def place(self, study: StudyView) -> dict[str, Any]:
        """Return the next trial's `size`, `reason` and `proposed`, as `Sized` has them in JSON.

        Slow work that goes through `study.computed` runs outside the study's lock.
        """


def create(turn: Turn) -> TrialView:
    """Make a trial at the size that the sampler chooses."""
    view, sampler = turn.view, turn.sampler
    if not isinstance(sampler, SizingSampler):
        raise blame(sampler, "cannot choose sizes.")
    with turn.postponable():
        placed = turn.ask_sampler(lambda _: sampler.place(view))
    turn.emit(Created(number := len(view.trials)))
    turn.emit(convert(placed | {"trial": number}, Sized))
    return view.trials[number]


def size_to_enqueue(view: StudyView, given: Size | None) -> Size | None:
    """Return the size of a trial that the user enqueues: by default the smallest."""
    smallest = max(view.settings.sizes, key=size_key, default=None)
    return size_of_result(view, given or smallest)


def size_of_result(view: StudyView, given: Size | None) -> Size | None:
    usual = view.settings.any_size
    if given and not usual:
        raise InvalidArgumentError(
            f"Study {view.name!r} has no sizes, so a trial cannot have one. Use a study with "
            "sizes= or target=."
        )
    if usual and not given:
        raise InvalidArgumentError(
            f"Study {view.name!r} has sizes, so say which this is, as in size={usual}."
        )
    require_same_keys("size", given or {}, usual)
    return given


def checked_settings(view: StudyView, settings: Settings) -> Settings:
    """Return the settings, which if they have sizes name the scheduler and sampler for those."""
    usual = settings.any_size
    if settings.cooldown and not (settings.ordered and (settings.horizon or HORIZON in usual)):
        raise InvalidArgumentError(
            "cooldown is a share of the horizon, so it needs horizon=, or sizes with the key "
            '"horizon", and steps that come in order.'
        )
    if not usual or settings.rerun:
        return settings
    require_same_keys("target", settings.target or usual, usual)
    if len(settings.directions) > 1 or not settings.ordered:
        cause = "steps that are instances" if not settings.ordered else "several objectives"
        raise InvalidArgumentError(f"A study with sizes cannot have {cause}. Leave one out.")
    if view.trials:
        _check_change(view, settings)
    scheduler, sampler = settings.scheduler, settings.sampler
    if scheduler.name != _SCHEDULER:
        if scheduler.name not in ("NopScheduler", "Auto") or scheduler.arguments.get("fork"):
            name = "Auto(fork=True)" if scheduler.name == "Auto" else scheduler.name
            raise InvalidArgumentError(
                f"{name} cannot run a study with sizes. Use Auto(), which stops hopeless trials, "
                "or leave scheduler= out."
            )
        scheduler = Recipe(_SCHEDULER, {"prunes": scheduler.name == "Auto"})
    if sampler.name != _SAMPLER:
        if not settings.sampler_is_default:
            raise InvalidArgumentError(
                f"{sampler.name} cannot run a study with sizes, which chooses each trial's size "
                "and values together. Leave sampler= out, and enqueue any values of your own."
            )
        sampler = Recipe(_SAMPLER, {})
    return replace(settings, scheduler=scheduler, sampler=sampler)


def _check_change(view: StudyView, settings: Settings) -> None:
    usual = settings.any_size
    if not view.settings.any_size:
        raise InvalidArgumentError(
            f"Study {view.name!r} has trials with no size, so it cannot take sizes now. Use a new "
            "study name, and give it those results with add_trial(..., size=)."
        )
    require_same_keys("A size that was given", usual, view.settings.any_size)
    if settings.horizon != view.horizon and view.horizon and HORIZON not in usual:
        raise InvalidArgumentError(
            f"Study {view.name!r} has sizes, and trials that trained to {view.horizon}, which "
            'others would not compare with. To vary the length, make "horizon" a key of the sizes '
            "in a new study."
        )


def check_limits(settings: Settings, limits: Limits) -> None:
    """Raise if the study must choose sizes, and the limits cannot cover two."""
    if len(sizes := settings.sizes_to_train) < 2:
        if settings.sizes:
            raise InvalidArgumentError(
                f"sizes lists only {show_size(sizes[0])} besides the target, which is never "
                "trained unasked. Add another size."
            )
        return
    lengths = sorted(int(size.get(HORIZON) or settings.horizon or 1) for size in sizes)
    needed = {"trials": 2, "budget": sum(lengths[:2]) * settings.replicates}
    for name, least in needed.items():
        if (given := getattr(limits, name)) is not None and given < least:
            raise InvalidArgumentError(
                f"{name}={given} is too small to train two sizes, which takes {least}. A forecast "
                "needs several trials at each, so allow at least ten times that."
            )
