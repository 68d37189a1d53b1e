"""What every sampler must do."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from forktune.core.sampler import Sampler
from forktune.schedulers import AshaPruner
from forktune.study import Study
from forktune.testing.harness import errors_fail, expect, expect_same, reopener
from forktune.trial import Trial

Make: TypeAlias = Callable[[], Sampler]

TRIALS = 30


@errors_fail()
def spaces(make: Make) -> None:
    """It gives a legal value for every kind of space, also conditional and changing ones."""

    def objective(trial: Trial) -> float:
        trial.suggest_float("grid", -1, 1, step=0.25)
        trial.suggest_float("point", 5, 5)
        trial.suggest_int("doubling", 1, 1024, log=True)
        trial.suggest_int("tens", 0, 95, step=10)
        trial.suggest_categorical("mixed", [None, True, 1, 2.5, "text"])
        late = trial.number > TRIALS // 2
        trial.suggest_float("moving", 10 * late, 10 * late + 1)
        trial.suggest_categorical("changing", ["b", "c"] if late else ["a", "b"])
        return _bowl(trial)

    trials = _search(make, objective).trials
    expect(len({trial.params["rate"] for trial in trials}) > 1, "every trial got the same value")


@errors_fail()
def determinism(make: Make) -> None:
    """One seed gives one study."""
    expect_same(_search(make, _bowl), _search(make, _bowl), "between two runs; use study.rng")


@errors_fail()
def symmetry(make: Make) -> None:
    """Maximising v samples as minimising -v."""
    up = _search(make, lambda trial: -_bowl(trial), direction="maximize")
    expect_same(_search(make, _bowl), up, "when maximising -v")


@errors_fail()
def reopening(make: Make) -> None:
    """A new sampler object, on a reopened study, samples as one that ran throughout."""
    with reopener(lambda: {"sampler": make()}) as reopen:
        for trials in range(3, TRIALS + 1, 3):
            (study := reopen()).run(_bowl, trials=trials, progress=False)
        expect_same(_search(make, _bowl), study, "after reopening")


@errors_fail()
def awkward_history(make: Make) -> None:
    """Failed and pruned trials, ties, NaN and the infinities break nothing."""
    outcomes = [0.5, 0.5, math.inf, -math.inf, math.nan, 1e300, None]

    def objective(trial: Trial) -> None:
        _bowl(trial)
        if (value := outcomes[trial.number % len(outcomes)]) is None:
            raise RuntimeError("This trial is meant to fail.")
        for step in trial.steps():
            trial.report(value, step)

    study = _search(make, objective, horizon=3, scheduler=AshaPruner())
    expect(len(study.trials) == TRIALS, f"only {len(study.trials)} of {TRIALS} trials ran")


SAMPLER_CHECKS: dict[str, Callable[[Make], None]] = {
    check.__name__: check for check in (spaces, determinism, symmetry, reopening, awkward_history)
}


def _bowl(trial: Trial) -> float:
    loss = math.log(trial.suggest_float("rate", 1e-5, 1, log=True) / 0.01) ** 2
    return loss + (trial.suggest_int("depth", 1, 8) if trial.suggest_bool("deep") else 4)


def _search(make: Make, objective: Callable[[Trial], Any], **settings: Any) -> Study:
    study = Study("check", storage=":memory:", sampler=make(), **settings)
    study.run(objective, trials=TRIALS, progress=False)
    return study
