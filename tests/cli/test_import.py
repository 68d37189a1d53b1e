"""`forktune import`, on CSV files as people save them."""

from pathlib import Path

import pytest

import forktune as ft

from support import command, random_study, run, succeeded

EXPECTED = [({"lr": 0.001, "act": "leaky relu"}, 1250.5), ({"lr": 0.25, "act": "tanh"}, 0.5)]
# Each with the options that it needs.
SPELLINGS = {
    "plain": ("lr,act,value\n0.001,leaky relu,1250.5\n0.25,tanh,0.5\n", ""),
    "from Excel": (
        '\ufefflr,act,Value\r\n1.00E-03,leaky relu,"1,250.50"\r\n0.25,tanh,0.5\r\n,,\r\n',
        "--thousands comma",
    ),
    "German": (
        "lr;act;value\n1.0e-03;leaky relu;1.250,5\n0,25;tanh;0,5",
        "--decimal comma --thousands point",
    ),
    "French": (
        "lr;act;value\n0,001;leaky relu;1\u202f250,5\n0,25;tanh;0,5",
        "--decimal comma --thousands space",
    ),
    "tabs": ("lr\tact\tvalue\n0.001\tleaky relu\t1250.5\n0.25\ttanh\t0.5\n", ""),
    "typed": (
        "My runs\n\nlr, act, value\n.001, leaky relu , 1250.5\n\n25%, tanh, 0.5\n",
        "--header 3",
    ),
    "with an index": (",lr,act,value\n0,0.001,leaky relu,1250.5\n1,0.25,tanh,0.5\n", ""),
    "with notes": (
        "lr;act;why, then;value\n.001;leaky relu;;1250.5\n.25;tanh;a;.5",
        "--param lr --param act --delimiter semicolon",
    ),
}


def imported(text, *options):
    ft.Study("s").close()
    Path("in.csv").write_text(text, newline="")
    return command("import", "forktune.db", "in.csv", *options)


def results():
    return [(trial.params, trial.value) for trial in ft.load("s").trials]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_trials_once(spelling):
    text, options = SPELLINGS[spelling]
    if options:
        assert options.split()[-2] in imported(text).stderr
        assert results() == []
    imported(text, *options.split())
    assert "Added nothing" in imported(SPELLINGS["plain"][0]).stderr
    assert results() == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr,value\n0.1,1\n0.2,oops\n", "Line 3"),
        ("lr,value\n0.1,1\n0.2,2,3\n", "Line 3: it has 3 cells"),
        ("lr,value\n0.1,1\n0.2,1\n0.3x,1\n", "Line 4: lr is '0.3x'"),
        ("lr;value\n1.5e-05;2,512\n", "--decimal"),
        ("lr;value\n1;2.512\n", "--decimal"),
        ('layers,value\n"64,128",1\n', "--choices layers"),
        ("lr,state,value\n0.1,Ohio,1\n", "--ignore"),
        ("Name,State,lr,acc,value\nfox,finished,0.1,0.9,1\n", "--param"),
        ("lr,value\n1,1e999\n", "below 1e308"),
        pytest.param("lr,value\n" + "9" * 400 + ",1\n", "100 characters", id="digits"),
        pytest.param("lr,value\n" + "a" * 140_000 + ",1\n", "131072", id="cell"),
        pytest.param("lr,value\n" + "1,1\n" * 100_001, "100,000 rows", id="rows"),
        pytest.param("a," * 10_000 + "value\n", "most is 10,000", id="columns"),
        pytest.param(",".join(map(str, range(1001))) + ",value\n", "have 1,000", id="parameters"),
        ("lr,loss\n0.1,1\n", "--value"),
        ("lr,lr,value\n0.1,1,1\n", "'lr' twice"),
        ('lr,act,value\n0.1,a,1\n0.2,"b,1\n0.3,c,1\n', "Line 3"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_imported(text, message):
    result = imported(text)
    assert (result.exit_code, results()) == (1, [])
    assert message in result.stderr


def test_a_file_past_the_limit_is_refused():
    imported("")
    with Path("in.csv").open("wb") as file:
        file.truncate(2**32)
    assert "64 MiB" in command("import", "forktune.db", "in.csv").stderr


def test_a_boolean_is_never_left_as_text():
    run(random_study(), lambda trial: float(trial.suggest_bool("augment")), trials=1)
    assert "true or false" in imported("augment;value\nONWAAR;2\n").stderr
    imported("augment;value\nFALSCH;2\n1;3\n")
    assert repr(results()[1:]) == repr([({"augment": False}, 2.0), ({"augment": True}, 3.0)])


def states():
    return [(trial.params["lr"], str(trial.state)) for trial in ft.load("s").trials]


@pytest.mark.parametrize(
    "text",
    [
        """"Name","State","Created","Runtime","_wandb","lr","accuracy","loss"
        "fox","finished","2026-01-01T00:00:00.000Z","61","","0.001","0.9","0.31"
        "owl","crashed","2026-01-01T00:00:00.000Z","2","","0.01","0.1","0.0"
        "eel","killed","2026-01-01T00:00:00.000Z","9","","0.02","0.8","0.2"
        """,
        """Start Time,Duration,Run ID,Name,Source Type,Source Name,User,Status,lr,accuracy,loss
        2026-01-01 00:00:00,1.0min,a,fox,LOCAL,train.py,me,FINISHED,0.001,0.9,0.31
        2026-01-01 00:00:00,2.0s,b,owl,LOCAL,train.py,me,FAILED,0.01,0.1,0.0
        2026-01-01 00:00:00,,c,eel,LOCAL,train.py,me,RUNNING,0.02,0.8,0.2
        """,
    ],
    ids=["W&B", "MLflow"],
)
def test_a_trackers_page_gives_the_parameters_that_the_study_knows(text):
    run(random_study(), lambda trial: 1 + trial.suggest_float("lr", 0, 1), trials=1)
    assert "Left out 1 unfinished" in imported(text, "--value", "loss").stderr
    assert states()[1:] == [(0.001, "complete"), (0.01, "failed")]
    assert ft.load("s").best.params == {"lr": 0.001}


def test_it_reads_ray_tunes_dataframe():
    ft.Study("s", horizon=9).close()
    imported(
        """,loss,accuracy,done,training_iteration,trial_id,config/lr,config/model/act,logdir
        0,0.31,0.9,False,9,5c1a2_00000,0.001,relu,5c1a2_00000
        1,0.5,0.7,True,3,5c1a2_00001,0.01,tanh,5c1a2_00001
        2,,,,,5c1a2_00002,0.1,tanh,5c1a2_00002
        """,
        "--value=loss",
    )
    assert states() == [(0.001, "complete"), (0.01, "pruned")]
    assert ft.load("s").best.params == {"lr": 0.001, "model/act": "relu"}


@pytest.mark.slow
def test_it_reads_scikit_learns_results_into_a_study_that_maximizes():
    import pandas as pd
    from sklearn.datasets import load_iris
    from sklearn.model_selection import GridSearchCV
    from sklearn.tree import DecisionTreeClassifier

    grid = {"max_depth": [1, 2, None], "max_features": ["sqrt", 0.5]}
    search = GridSearchCV(DecisionTreeClassifier(random_state=0), grid, cv=2)
    found = search.fit(*load_iris(return_X_y=True)).cv_results_
    assert 'direction="maximize"' in imported(pd.DataFrame(found).to_csv()).stderr
    ft.delete("s")
    ft.Study("s", direction="maximize").close()
    imported(pd.DataFrame(found).to_csv())
    assert results() == list(zip(found["params"], found["mean_test_score"], strict=True))


@pytest.mark.long
def test_it_reads_mlflows_runs(launch):
    source = """
        import mlflow

        mlflow.set_tracking_uri("sqlite:///mlflow.db")
        with mlflow.start_run():
            for lr, loss, end in [(1e-5, 0.31, "FINISHED"), (0.1, 0, "FAILED"), (1, 0, "KILLED")]:
                mlflow.start_run(nested=True)
                mlflow.log_params({"lr": lr, "decay": None, "augment": False})
                mlflow.log_metrics({"loss": loss, "accuracy": 0.5})
                mlflow.end_run(end)
        print(mlflow.search_runs().to_csv())
    """
    said = imported(succeeded(launch(source)), "--value", "loss").stderr
    assert "Left out 1 unfinished trial. Left out 1 unscored trial." in said
    assert sorted(states()) == [(1e-5, "complete"), (0.1, "failed")]
    assert ft.load("s").best.params == {"lr": 1e-5, "decay": None, "augment": False}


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
