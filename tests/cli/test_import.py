"""`forktune import`, on CSV files as people save them."""

from pathlib import Path

import pytest

import forktune as ft

from support import command, random_study, run

EXPECTED = [({"lr": 0.001, "act": "leaky relu"}, 1250.5), ({"lr": 0.25, "act": "tanh"}, 0.5)]
SPELLINGS = {
    "plain": "lr,act,value\n0.001,leaky relu,1250.5\n0.25,tanh,0.5\n",
    "from Excel": '\ufefflr,act,Value\r\n1.00E-03,leaky relu,"1,250.50"\r\n0.25,tanh,0.5\r\n,,\r\n',
    "German": "lr;act;value\n0,001;leaky relu;1.250,5\n0,25;tanh;0,5",
    "tabs": "lr\tact\tvalue\n0.001\tleaky relu\t1250.5\n0.25\ttanh\t0.5\n",
    "typed": "My runs\n\nlr, act, value\n.001, leaky relu , 1250.5\n\n25%, tanh, 0.5\n",
    "with an index": ",lr,act,value\n0,0.001,leaky relu,1250.5\n1,0.25,tanh,0.5\n",
}


def imported(text, *options):
    ft.Study("s").close()
    Path("in.csv").write_text(text, newline="")
    return command("import", "forktune.db", "in.csv", *options)


def results():
    return [(trial.params, trial.value) for trial in ft.load("s").trials]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_trials_once(spelling):
    imported(SPELLINGS[spelling])
    assert "Added nothing" in imported(SPELLINGS["plain"]).stderr
    assert results() == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr,value\n0.1,1\n0.2,oops\n", "Line 3"),
        ("lr,value\n0.1,1\n0.2,2,3\n", "Line 3: it has 3 cells"),
        ("lr,value\n0.1,1\n0.2,1\n0.3x,1\n", "Line 4: lr is '0.3x'"),
        ("lr;value\n1,250;1\n", "Pass --decimal"),
        ("lr,loss\n0.1,1\n", "--value"),
        ("lr,lr,value\n0.1,1,1\n", "'lr' twice"),
        ('lr,act,value\n0.1,a,1\n0.2,"b,1\n0.3,c,1\n', "Line 3"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_imported(text, message):
    result = imported(text)
    assert (result.exit_code, results()) == (1, [])
    assert message in result.stderr


def objective(trial):
    value = trial.suggest_float("lr", 1e-6, 1, log=True) * trial.suggest_int("width", 1, 9)
    if trial.suggest_categorical("act", ["=relu", "a, b"]) == "=relu":
        value += trial.suggest_int("depth", 1, 3)
    return value


def test_it_reads_its_own_export():
    study = random_study("source", storage="source.db")
    run(study, objective, trials=8)
    command("export", "source.db", "out.csv")
    imported(Path("out.csv").read_text())
    assert repr(results()) == repr([(trial.params, trial.value) for trial in study.trials])


def test_it_reads_optunas_dataframe():
    import optuna

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, n_trials=8)
    study.ask()
    assert "Left out 1 unfinished" in imported(study.trials_dataframe().to_csv()).stderr
    assert results() == [(trial.params, trial.value) for trial in study.trials[:8]]


def constrained(trial):
    x = trial.suggest_float("x", 0, 1)
    trial.set_constraint("at least half", 0.5 - x)
    return x


def test_an_exported_trial_that_is_infeasible_stays_so():
    study = random_study("source", storage="source.db")
    run(study, constrained, trials=8)
    command("export", "source.db", "out.csv")
    imported(Path("out.csv").read_text())
    copy = ft.load("s")
    assert [t.constraints for t in copy.trials] == [t.constraints for t in study.trials]
    assert copy.best.value == study.best.value > min(trial.value for trial in study.trials)
    copy.verify()


def test_it_reads_optunas_constraints():
    import optuna

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(constrained, n_trials=8)
    imported(study.trials_dataframe().to_csv())
    assert ft.load("s").best.value == study.best_value > min(t.value for t in study.trials)


def test_it_reads_a_list_of_constraints():
    imported('params_x,value,system_attrs_constraints\n1,1,"(0.5, -1)"\n2,2,"[-1.0]"\n')
    assert [t.constraints for t in ft.load("s").trials] == [{"0": 0.5, "1": -1}, {"0": -1}]
