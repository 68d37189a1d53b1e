"""Seeded random stories of a study: its settings, its objective, and what the user does to it."""

import random
from dataclasses import dataclass, fields, replace

from toy_model import Habits

import forktune as ft

SCHEDULERS = {
    "none": lambda: None,
    "auto": ft.Auto,
    "auto forks": lambda: ft.Auto(fork=True),
    "median": lambda: ft.MedianPruner(min_trials=2),
    "asha": lambda: ft.AshaPruner(1, 2),
    "hyperband": lambda: ft.HyperbandPruner(1, 2),
    "promotion": lambda: ft.PromotionAsha(1, 2),
    "pasha": lambda: ft.Pasha(1, 2),
    "dehb": lambda: ft.Dehb(1, 2),
    "freeze-thaw": ft.FreezeThaw,
    "wilcoxon": ft.WilcoxonPruner,
    "patient": lambda: ft.Patient(ft.AshaPruner(1, 2), 1),
    "pbt": lambda: ft.Pbt(2, bottom_fraction=0.5, top_fraction=0.5),
    "pbt sync": lambda: ft.Pbt(2, bottom_fraction=0.4, top_fraction=0.4, sync=True),
    "pbt grows": lambda: ft.Pbt(3, bottom_fraction=0.4, top_fraction=0.4, replace=False),
    "pbt fresh": lambda: ft.Pbt(2, bottom_fraction=0.5, top_fraction=0.5, restart=ft.Fresh()),
    "pbt shrinks": lambda: ft.Pbt(
        2, bottom_fraction=0.5, top_fraction=0.5, restart=ft.ShrinkPerturb()
    ),
    "pb2": lambda: ft.Pb2(3, bottom_fraction=0.4, top_fraction=0.4, sync=True),
}
# What happens in the middle of a run, between training a step and reporting it.
ACCIDENTS = ("interrupt", "stop trial", "stop run", "discard", "look")
_OTHER_SAVES = ("attach", "attach", "folder", "folder", "own files", "one file", "at the end", None)
_STEERING = (
    *("raise horizon", "raise horizon", "enqueue", "add", "fork", "fork", "stop", "resume"),
    *("discard", "restore", "clean", "reopen", "keep more", "prune instead"),
)


@dataclass(frozen=True, repr=False)
class Scenario:
    """Each default is the plainest choice, which is what `simpler` heads for."""

    habits: Habits = Habits()  # noqa: RUF009
    scheduler: str = "none"
    directions: tuple[str, ...] = ("minimize",)
    score: str | None = None
    keep_best: int | None = None
    horizon: int = 6
    replicates: int = 1
    aggregate: str = "mean"
    seed: int = 0
    trials: int = 3
    retries: int = 0
    # Whether the first run's script lacks the constraint.
    constrains_later: bool = False
    # Each is a verb and a number. A run's number is the steps that it may add, or 0 for no limit.
    actions: tuple[tuple[str, int], ...] = (("run", 0),)
    # Each is one of `ACCIDENTS`, and how often the objective has trained by then.
    accidents: tuple[tuple[str, int], ...] = ()

    def __repr__(self):
        return _with_changed_fields(self)


def draw(seed):
    rng = random.Random(seed)

    def mostly(usual, *others, share=0.3):
        return rng.choice(others) if rng.random() < share else usual

    directions = mostly((rng.choice(["minimize", "maximize"]),), ("minimize",) * 2, share=0.1)
    replicates, several = mostly(1, 2, 2, 3, share=0.2), len(directions) > 1
    returns = ["last", "current", "other", *["best", "best", "best since loading"] * (not several)]
    fates = ("break", "break unreported", "raise", "reject", "nan")
    habits = Habits(
        curve=rng.choice(["falls", "overfits", "noisy", *["coarse"] * (replicates == 1)]),
        loop=mostly("steps", "stride", "range"),
        report_every=(every := mostly(1, 2, 3)),
        reports_at_horizon=mostly(True, False, share=0.5),
        reports_untrained=mostly(False, True, share=0.1),
        saves=(saves := mostly("state", *_OTHER_SAVES, share=0.4)),
        save_every=mostly(1, 2, 3, share=0.15),
        returns=mostly(None, *returns, share=0.5),
        fates=tuple(fate for fate in fates if rng.random() < 0.2),
        trains_afterwards=mostly(False, True, share=0.1),
        constraint=mostly(None, "first", "last", "shrinks", "grows", "wavers", share=0.35),
        constrains_after_reporting=mostly(False, True, share=0.15),
        defaults=mostly(False, True),
        late_parameter=every == 1 and mostly(False, True, share=0.1),
        unwind=mostly(True, False, share=0.15),
        jitters=mostly(False, True, share=0.15),
        anneals=seed % 3 == 0,
    )
    actions = [("enqueue", rng.randrange(99))] * mostly(0, 1, 2, share=0.2)
    for _ in range(rng.randint(1, 3)):
        actions.append((mostly("run", "ask", share=0.2), mostly(0, *range(2, 25), share=0.5)))
        actions += [(rng.choice(_STEERING), rng.randrange(99)) for _ in range(rng.randrange(3))]
    # An accident leaves a user's one file newer than its last report, which nobody can know.
    accidents = 0 if saves == "one file" else mostly(0, 1, 2, 3, share=0.4)
    scheduler = rng.choice([*SCHEDULERS, "none", "none", "auto", "auto", "auto forks"])
    forks = scheduler.startswith(("pb", "auto forks")) or "fork" in dict(actions)
    # Forks are refused, and a replicate's file is newer than its report once another has ended.
    if saves == "one file" and (forks or replicates > 1):
        habits = replace(habits, saves="own files")
    if saves == "at the end" and habits.loop == "range":
        # Nothing would show that such a folder is of a later step than the last report.
        habits = replace(habits, loop="steps")
    return Scenario(
        habits=habits,
        scheduler=scheduler,
        directions=directions,
        score=None if several else rng.choice([None, None, "last", "best"]),
        keep_best=None if several else mostly(None, 1, 2),
        horizon=rng.randint(4, 9),
        replicates=replicates,
        aggregate=mostly("mean", "median", "worst") if replicates > 1 else "mean",
        seed=rng.randrange(1000),
        trials=rng.randint(1, 6),
        constrains_later=bool(habits.constraint) and mostly(False, True, share=0.2),
        actions=tuple(actions),
        accidents=tuple((rng.choice(ACCIDENTS), rng.randint(2, 30)) for _ in range(accidents)),
        retries=mostly(0, 1, share=0.15),
    )


def smallest(scenario, still_fails):
    """Simplify a scenario for as long as it fails."""
    while simplified := next(filter(still_fails, _simpler(scenario)), None):
        scenario = simplified
    return scenario


def _simpler(described):
    for each in fields(described):
        value = getattr(described, each.name)
        if each.name == "habits":
            options = list(_simpler(value))
        elif each.name in ("actions", "accidents", "fates"):
            options = [value[:index] + value[index + 1 :] for index in reversed(range(len(value)))]
        elif each.name == "trials":
            options = range(1, value)
        else:
            options = [each.default]
        yield from (replace(described, **{each.name: one}) for one in options if one != value)


def _with_changed_fields(described):
    values = {each: getattr(described, each.name) for each in fields(described)}
    changed = (
        f"{each.name}={_with_changed_fields(value) if each.name == 'habits' else repr(value)}"
        for each, value in values.items()
        if value != each.default
    )
    return f"{type(described).__name__}({', '.join(changed)})"
