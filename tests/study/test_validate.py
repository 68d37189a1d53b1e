import pytest
import scipy.stats

import forktune as ft

from curves import deepest, wander
from support import climb, memory_study, run, snapshot


def test_validation_uses_fresh_seeds_and_changes_nothing():
    seen = []

    def objective(trial):
        seen.append(trial.seed)
        wander(trial)

    with ft.Study("s", horizon=9, replicates=2, scheduler=ft.Pbt(3, sync=True)) as study:
        run(study, objective, trials=5)
    before, tuning_seeds = snapshot(), set(seen)
    seen.clear()
    with ft.load("s") as study:
        validation = study.validate(objective, deepest(study))
        assert validation.tuned == study.trials[deepest(study)].value
        assert study.validate(wander, deepest(study), workers=2).values == validation.values
    assert snapshot() == before

    assert set(seen) == set(validation.seeds)
    assert len(set(seen) - tuning_seeds) == len(set(validation.values)) == 5
    interval = scipy.stats.ttest_1samp(validation.values, 0).confidence_interval(0.95)
    assert (validation.low, validation.high) == pytest.approx(tuple(interval))
    assert validation.mean == pytest.approx(sum(validation.values) / 5)
    assert f"{validation.mean:.6g} on 5 fresh seeds (95% interval" in str(validation)


def test_validation_ranks_by_the_chosen_objective():
    def objective(trial):
        return 1.0, trial.seed

    study = memory_study(direction=["minimize", "maximize"])
    run(study, objective, trials=1)
    assert study.validate(objective, 0, seeds=[4, 6], objective_index=1).mean == 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seeds": 1}, "at least 2"),
        ({"seeds": [3, 3]}, "all different"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"objective_index": 1}, "below 1"),
        ({"n": 9}, "no trial 9"),
    ],
)
def test_a_bad_validation_is_refused(options, cause):
    study = memory_study(horizon=1)
    run(study, climb, trials=1)
    with pytest.raises(ft.InvalidArgumentError, match=cause):
        study.validate(climb, **options)


def test_a_tuning_seed_is_not_a_fresh_one():
    study = memory_study()
    study.tell(trial := study.ask(), 1.0)
    with pytest.raises(ft.InvalidArgumentError, match="none of tuning's"):
        study.validate(climb, seeds=[trial.seed, 1])
