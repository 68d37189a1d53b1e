import pytest

import forktune as ft

from support import climb, memory_study, run, states


def test_enqueued_trials_go_first_count_and_take_their_spaces_types():
    def objective(trial):
        trial.suggest_float("lr", 0, 2)
        trial.suggest_int("n", 1, 64)
        return trial.suggest_float("grid", 0, 1, step=0.1)

    study = memory_study()
    assert study.enqueue({"lr": 1, "n": 32.0, "grid": 0.1 + 0.2}) == 0
    for _ in range(2):
        study.enqueue({"n": 2})
    run(study, objective, trials=2)
    assert states(study) == ["complete", "complete", "waiting"]
    assert repr(study.trials[0].params) == "{'lr': 1.0, 'n': 32, 'grid': 0.3}"
    run(study, objective, trials=4)
    assert [len(trial.params) for trial in study.trials] == [3] * 4


@pytest.mark.parametrize(
    ("value", "suggest"),
    [
        (5, lambda t: t.suggest_float("x", 0, 1)),
        (2.5, lambda t: t.suggest_int("x", 0, 9)),
        (3, lambda t: t.suggest_int("x", 0, 8, step=2)),
        ("0.5", lambda t: t.suggest_float("x", 0, 1)),
        ("gelu", lambda t: t.suggest_categorical("x", ["relu"])),
        (1, lambda t: t.suggest_bool("x")),
    ],
)
def test_an_enqueued_value_outside_its_space_is_never_used(value, suggest):
    study = memory_study()
    study.enqueue({"x": value})
    with pytest.raises(ft.InvalidArgumentError, match="enqueued value of parameter 'x'"):
        suggest(study.ask())


def test_a_misspelt_enqueued_name_is_pointed_out():
    study = memory_study(horizon=1)
    study.enqueue({"rl": 0.5})
    with pytest.warns(ft.ForktuneWarning, match="'rl'"):
        run(study, climb, trials=1)
