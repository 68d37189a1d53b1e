import random

import pytest

import forktune as ft

from support import (
    new_study,
    run,
)

pytestmark = pytest.mark.usefixtures("everywhere")


def pasha_reach(curve):
    def objective(trial):
        trial.load_state()
        for step in trial.steps():
            trial.report(curve(random.Random(trial.number).random(), step), step, state=0)

    study = new_study(horizon=243, scheduler=ft.Pasha())
    run(study, objective, trials=150)
    study.verify()
    # The one trial that finishes at the end of the run is left out.
    return sorted(max(trial.reports) for trial in study.trials)[-2]


def test_pasha_climbs_only_while_the_ranking_changes():
    assert pasha_reach(lambda level, step: level) == 9
    assert pasha_reach(lambda level, step: level if step < 9 else -level) == 27


@pytest.mark.slow
def test_pasha_takes_curves_that_cross_and_cross_back_for_noise():
    def crossing_once(level, step):
        return level if step <= 3 else -level

    def zigzag(level, step):
        return {1: 1, 2: -1, 3: 1}.get(step, -10) * level

    assert pasha_reach(crossing_once) > 9
    assert pasha_reach(zigzag) == 9
