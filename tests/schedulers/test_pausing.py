"""What every scheduler that pauses must do."""

import os
import random
import zlib
from collections import Counter
from pathlib import Path

import pytest

import forktune as ft
from forktune import schedulers as sch

from curves import power_law
from support import (
    HELPERS,
    Place,
    checkpoint_folders,
    execute,
    load,
    new_study,
    run,
    snapshot,
    stored_study,
    story,
    succeeded,
)

pytestmark = pytest.mark.usefixtures("everywhere")


@pytest.mark.slow
def test_each_of_1000_resumes_runs_exactly_once():
    class TakeTurns(ft.Scheduler):
        forks = False

        def on_report(self, study, trial, step, values):
            return ft.Pause(f"Turn {step} is over.")

        def resume_candidates(self, study):
            paused = study.by_state[ft.TrialState.PAUSED] if len(study.trials) == 10 else []
            return [sch.Resume(number, "Its turn.") for number in paused]

    def objective(trial):
        with Path("starts").open("a") as starts:
            starts.write(f"{trial.number} {trial.start_step} {trial.checkpoint}\n")
        for step in trial.steps():
            trial.record_checkpoint(f"{trial.number}@{step}")
            trial.report(os.getpid(), step)

    study = stored_study(horizon=101, scheduler=TakeTurns())
    assert run(study, objective, trials=10, workers=4).states == {"complete": 10}
    assert Counter(Path("starts").read_text().splitlines()) == Counter(
        f"{number} {step} {f'{number}@{step}' if step else None}"
        for number in range(10)
        for step in range(101)
    )
    assert max(len(set(trial.reports.values())) for trial in study.trials) > 1
    assert study.verify() == 2000


@pytest.mark.parametrize("scheduler", [ft.PromotionAsha(), ft.Pasha(), ft.FreezeThaw()], ids=repr)
def test_paused_trials_resume_in_any_process_after_a_restart(launch, scheduler):
    whole = new_study(horizon=27, scheduler=scheduler)
    summary = run(whole, power_law, trials=30)
    assert summary.states.keys() == {"paused", "complete"}
    rehearsed = 1
    trained = sum(len(trial.reports) for trial in whole.trials)
    assert summary.steps == trained + rehearsed < 30 * 27 / 1.5

    stored_study(horizon=27, scheduler=scheduler)
    source = f"""
        import sys
        sys.path.insert(0, {str(HELPERS)!r})
        import forktune as ft
        from curves import power_law

        study = ft.load("s", sys.argv[2])
        study.run(power_law, trials=30, budget=int(sys.argv[1]), executor="process")
    """
    for budget in (summary.steps // 2, 10**6):
        succeeded(launch(source, budget, Place.database))
    study = load()
    assert story(study) == story(whole)
    study.verify()
    assert len(checkpoint_folders()) == summary.states["paused"] + min(
        summary.states["complete"], 3
    )


def unsaved(trial):
    for step in trial.steps():
        trial.report(random.Random(trial.number).random() + 1 / step, step)


def test_without_checkpoints_promotion_prunes_as_asha_and_freeze_thaw_runs_on():
    def ends(scheduler):
        study = new_study(horizon=9, scheduler=scheduler)
        run(study, unsaved, trials=20)
        return [(trial.state, max(trial.reports)) for trial in study.trials]

    asha = ends(ft.AshaPruner())
    with pytest.warns(ft.ForktuneWarning, match="cannot pause, so it is pruned"):
        assert ends(ft.PromotionAsha()) == asha
    with pytest.warns(ft.ForktuneWarning, match="cannot pause, so it runs on"):
        assert ends(ft.FreezeThaw()) == [("complete", 9)] * 20


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"kind":"freeze-thaw"', '"kind":"other"', "'other'.*'freeze-thaw'"),
        ('"version":1', '"version":2', "version 2.*version 1"),
    ],
)
def test_a_state_of_another_kind_or_a_newer_version_is_refused(old, new, cause):
    with stored_study(horizon=8, scheduler=ft.FreezeThaw()) as study:
        run(study, power_law, budget=21)
    execute(Place.database, f"UPDATE forktune_events SET body = replace(body, '{old}', '{new}')")
    bodies = execute(Place.database, "SELECT body FROM forktune_events ORDER BY position")
    checksum = zlib.crc32("".join(body for (body,) in bodies).encode())
    execute(Place.database, f"UPDATE forktune_studies SET checksum = {checksum}")
    before = snapshot()
    with load() as study, pytest.raises(ft.SchedulerError, match=cause):
        run(study, power_law, trials=9)
    assert snapshot() == before
