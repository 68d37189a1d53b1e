"""What every scheduler must do."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from random import Random
from typing import TypeAlias

from forktune.core import events
from forktune.core.decisions import Continue, Prune, Stop
from forktune.core.errors import NotReady
from forktune.core.scheduler import Scheduler
from forktune.core.states import TrialState
from forktune.study import Study, driver_of
from forktune.testing.harness import errors_fail, expect, expect_same, reopener
from forktune.trial import Trial

Make: TypeAlias = Callable[[], Scheduler]
# The value of a trial, by its number, at a step.
Curves: TypeAlias = Callable[[int, int], float]

HORIZON = 27
TRIALS = 24
WORKERS = 3
_MOST_TURNS = 100 * TRIALS * HORIZON


@errors_fail()
def symmetry(make: Make) -> None:
    """Maximising v decides as minimising -v."""

    def negated(curves: Curves) -> Curves:
        return lambda trial, step: -curves(trial, step)

    for curves in (_learning, _wild):
        up = _search(make, negated(curves), direction="maximize")
        expect_same(_search(make, curves), up, "when maximising -v", values=False)


@errors_fail()
def non_finite_values(make: Make) -> None:
    """NaN and the infinities break nothing. NaN never donates, nor outlasts a very bad value."""
    trials = _search(make, _wild).trials
    for child in trials:
        if child.parent is not None and child.start_step:
            value = trials[child.parent].reports[child.start_step]
            expect(not math.isnan(value), f"trial {child.parent} was a donor with a NaN value")

    def reach(value: float) -> int:
        def curves(trial: int, step: int) -> float:
            return value if trial == TRIALS - 1 else _learning(trial, step)

        return max(_search(make, curves, workers=1).trials[TRIALS - 1].reports, default=0)

    bad, nan = reach(1e9), reach(math.nan)
    expect(nan <= bad, f"a trial at 1e9 was stopped at step {bad}, but one at NaN reached {nan}")


@errors_fail()
def ties(make: Make) -> None:
    """Trials with identical curves are not pruned."""
    for event in _events(_search(make, lambda trial, step: 1 / step)):
        if isinstance(event, events.Decided) and isinstance(event.decision, Prune):
            raise AssertionError(
                f"trial {event.trial} was pruned on a tie: {event.decision.reason}"
            )


@errors_fail()
def uneven_steps(make: Make) -> None:
    """It copes with trials that report at few, and different, steps, some past the horizon."""

    def steps(trial: Trial) -> list[int]:
        chosen = Random(trial.number).sample(range(1, HORIZON), trial.number % 9)
        return [step for step in sorted(chosen) if step > trial.start_step] + [
            HORIZON + trial.number % 3
        ]

    study = _search(make, _learning, steps=steps)
    complete = [trial for trial in study.trials if trial.state is TrialState.COMPLETE]
    expect(complete, "no trial completed")
    study.verify()


@errors_fail()
def final_reports(make: Make) -> None:
    """It does not try to stop a trial that has reached the horizon."""
    study = _search(make, _learning)
    for event in _events(study):
        if isinstance(event, events.Commanded) and isinstance(event.command, Stop):
            expect(not event.overruled, f"it stopped trial {event.command.trial} at the horizon")
    for trial in study.trials:
        finished = HORIZON not in trial.reports or trial.state is TrialState.COMPLETE
        expect(finished, f"trial {trial.number} reached the horizon, yet is {trial.state}")


@errors_fail()
def reopening(make: Make) -> None:
    """A new scheduler object, on a reopened study, decides as one that ran throughout."""
    # Both get the same budgets in turn, since a scheduler may plan by them.
    whole = Study("check", storage=":memory:", horizon=HORIZON, scheduler=make())
    with reopener(lambda: {"horizon": HORIZON, "scheduler": make()}) as reopen:
        budget, is_cut_short = 0, True
        while is_cut_short:
            budget += 19
            _work(whole, _learning, Trial.steps, 1, budget)
            is_cut_short = _work(study := reopen(), _learning, Trial.steps, 1, budget)
        expect_same(whole, study, "after reopening; keep memory in state()")
        reopen().verify()


@errors_fail()
def reasons(make: Make) -> None:
    """Every stop and fork has a reason, with its numbers."""
    for event in _events(_search(make, _wild)):
        if isinstance(event, events.Decided) and not isinstance(event.decision, Continue):
            reason = event.decision.reason
        elif isinstance(event, events.Commanded) and isinstance(event.command, Stop):
            reason = event.command.reason
        else:
            continue
        expect(any(map(str.isdigit, reason)), f"the reason {reason!r} gives no numbers")


SCHEDULER_CHECKS: dict[str, Callable[[Make], None]] = {
    check.__name__: check
    for check in (
        symmetry,
        non_finite_values,
        ties,
        uneven_steps,
        final_reports,
        reopening,
        reasons,
    )
}


def _learning(trial: int, step: int) -> float:
    """Noisy power laws that cross."""
    shape = Random(trial)
    trend = shape.random() + shape.random() * math.pow(step, -shape.uniform(0.3, 1.5))
    return trend + 0.02 * Random(f"{trial} {step}").random()


def _wild(trial: int, step: int) -> float:
    odd = [math.nan, math.inf, -math.inf, 1e300, 0.0, 0.5, 0.5]
    chance = Random(f"wild {trial} {step}")
    return chance.choice(odd) if chance.random() < 0.25 else _learning(trial, step)


def _events(study: Study) -> list[events.Event]:
    with driver_of(study).history() as (_, log):
        return log


def _search(
    make: Make,
    curves: Curves,
    *,
    direction: str = "minimize",
    steps: Callable[[Trial], Iterable[int]] = Trial.steps,
    workers: int = WORKERS,
) -> Study:
    study = Study(
        "check", storage=":memory:", direction=direction, horizon=HORIZON, scheduler=make()
    )
    _work(study, curves, steps, workers, None)
    return study


def _work(
    study: Study,
    curves: Curves,
    steps: Callable[[Trial], Iterable[int]],
    workers: int,
    budget: int | None,
) -> bool:
    """Have `workers` take turns to report, and say whether the budget cut the study short."""
    busy: list[tuple[Trial, list[int]]] = []
    for _ in range(_MOST_TURNS):
        with suppress(NotReady):
            while len(busy) < workers and (
                new := study.ask(trials=TRIALS, budget=budget, max_forks=2 * TRIALS)
            ):
                new.suggest_float("rate", 0.001, 1, log=True)
                new.suggest_categorical("shape", ["wide", "deep"])
                _ = new.restart_mode
                busy.append((new, list(steps(new))))
        if not busy:
            with driver_of(study).reading() as view:
                return budget is not None and view.steps_spent >= budget
        trial, remaining = busy.pop(0)
        if not remaining:
            study.tell(trial)
            continue
        step = remaining.pop(0)
        trial.record_checkpoint(f"{trial.number}@{step}")
        if not trial.report(curves(trial.number, step), step).stops:
            busy.append((trial, remaining))
    raise AssertionError("the study never ended")
