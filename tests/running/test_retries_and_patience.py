import random
from pathlib import Path

import pytest

import forktune as ft

from support import memory_study, run


def flaky(faults):
    """Raises at step 3 the first `faults` times, and notes where each attempt starts."""

    def objective(trial):
        trial.load_state()
        with Path("starts").open("a") as starts:
            starts.write(f"{trial.start_step}\n")
        for step in trial.steps():
            if step == 3 and len(Path("starts").read_text().split()) <= faults:
                raise OSError("The share went away.")
            trial.report(1 / step, step, state=step)

    return objective


def test_a_trial_that_raised_goes_on_from_its_checkpoint(executor):
    study = ft.Study("s", horizon=4)
    assert run(study, flaky(2), trials=1, retries=2, executor=executor).states == {"complete": 1}
    assert Path("starts").read_text().split() == ["0", "2", "2"]
    assert "OSError: The share went away. Retry 2 of 2" in study.explain()
    study.verify()


def test_a_failed_trial_is_resumed_from_its_checkpoint():
    study = ft.Study("s", horizon=4)
    with pytest.raises(ft.RunFailedError, match="The share went away"):
        run(study, flaky(2), trials=1, retries=1)
    study.resume(0)
    assert run(study, flaky(2), trials=1).states == {"complete": 1}
    assert Path("starts").read_text().split() == ["0", "2", "2"]
    assert (study.best.reason, study.load_state()) == (None, 4)
    study.verify()


def gains(noise, gain):
    def objective(trial):
        rng = random.Random(trial.number)
        for step in trial.steps():
            level = max(1 - trial.number / 4, 0) - gain * min(trial.number, 20)
            trial.report(level + noise * rng.gauss(0, 1) * (step < trial.horizon), step)

    return objective


@pytest.mark.parametrize(
    ("noise", "gain", "last_gain"), [(0, 0, 4), (0, 0.01, 20), (0.05, 0.001, 4)]
)
def test_patience_ends_the_run_after_the_last_gain_beyond_the_noise(noise, gain, last_gain):
    study = memory_study(horizon=40)
    summary = run(study, gains(noise, gain), patience=6)
    assert (summary.stopped_by, len(study.trials)) == ("patience", last_gain + 1 + 6)
    assert f"Since trial {last_gain}, the training of 6 full trials" in summary.reason
    assert run(study, gains(noise, gain), patience=6).trials_run == 0
    assert run(study, gains(noise, gain), patience=8).trials_run == 2


@pytest.mark.parametrize(("gap", "waits"), [(0, 12), (1, 24)])
def test_patience_waits_twice_as_long_while_more_is_expected_to_gain(gap, waits):
    def objective(trial):  # The first is the best.
        return 10 + gap * trial.number

    study = memory_study()
    summary = run(study, objective, patience=12)
    assert f"Since trial 0, the training of {waits} full trials" in summary.reason
    assert study.advise()[-1].kind == ("budget" if gap else "stalled")


def test_patience_counts_trials_that_only_return():
    study = memory_study(horizon=40)
    assert run(study, lambda trial: max(3 - trial.number, 0), patience=5).trials_run == 9
