"""MLflow on a local store and W&B offline, each in a process that has only loopback."""

import json
import struct
from pathlib import Path

from services import closed_port
from support import succeeded

STUDY = """
import json, sys, warnings
import forktune as ft

def train(trial):
    lr = trial.suggest_float("rate (log)", 0.1, 1.0)
    w = trial.load_state(init=float)
    for step in trial.steps():
        w += lr / (lr != 0.5)
        trial.report(w, step, state=w, metrics={"half": w / 2})

def search(objective, listen):
    # Trial 0 is paused and completes, 1 is stopped while paused, 2 fails, and 3 is a child.
    study = ft.Study("s", direction="maximize", horizon=4, scheduler=ft.PromotionAsha(1, 2))
    for lr in (0.9, 0.2, 0.5):
        study.enqueue({"rate (log)": lr})
    study.run(objective, trials=3, budget=4, listeners=listen(study), progress=False)
    study.stop(1)
    study.fork(0, {"rate (log)": 1.0})
    study.resume(0)
    study.run(objective, trials=3, listeners=listen(study), progress=False)
    assert [t.state for t in study.trials] == ["complete", "pruned", "failed", "complete"]
"""
MLFLOW = """
import mlflow
from forktune.integrations.mlflow import MlflowListener, start_run

def show():
    client = mlflow.MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("s").experiment_id])
    names = {run.info.run_id: run.info.run_name for run in runs}
    steps = lambda run, key: sorted(m.step for m in client.get_metric_history(run.info.run_id, key))
    print(json.dumps(sorted(
        [run.info.run_name, run.info.status, names.get(run.data.tags.get("mlflow.parentRunId")),
         steps(run, "value"), steps(run, "own"), run.data.params]
        for run in runs
    )))

def own_run(trial):
    with start_run(trial) as run:
        if run:
            mlflow.log_metric("own", 1, step=trial.start_step)
        train(trial)
"""


def test_mlflow_has_one_run_for_each_trial_with_its_parent_and_its_ending(launch):
    ending = """
mlflow.set_tracking_uri("sqlite:///mlflow.db")
search(own_run, lambda study: [MlflowListener(study)])
show()
"""
    output = succeeded(launch(STUDY + MLFLOW + ending, loopback_only=True))
    assert json.loads(output) == [
        ["trial-0", "FINISHED", None, [1, 2, 3, 4], [0, 1, 2], {"rate _log_": "0.9"}],
        ["trial-1", "KILLED", None, [1], [0], {"rate _log_": "0.2"}],
        ["trial-2", "FAILED", None, [], [0], {"rate _log_": "0.5"}],
        ["trial-3", "FINISHED", "trial-0", [3, 4], [2], {"rate _log_": "1.0"}],
    ]


def test_an_objectives_own_run_is_not_failed_by_a_pause_or_a_prune(launch):
    ending = """
mlflow.set_tracking_uri("sqlite:///mlflow.db")
for name, scheduler in (("s", ft.PromotionAsha(1, 3)), ("t", ft.AshaPruner())):
    mlflow.set_experiment("s")
    study = ft.Study(name, direction="maximize", horizon=2, scheduler=scheduler)
    for lr in (0.9, 0.2):
        study.enqueue({"rate (log)": lr})
    study.run(own_run, trials=2, progress=False)
show()
"""
    runs = json.loads(succeeded(launch(STUDY + MLFLOW + ending, loopback_only=True)))
    assert [status for _, status, *_ in runs] == ["FINISHED", "FINISHED", "KILLED", "SCHEDULED"]


def test_a_tracker_that_is_down_stops_nothing_and_is_caught_up_later(launch, monkeypatch):
    ending = f"""
mlflow.set_tracking_uri("http://127.0.0.1:{closed_port()}")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    search(own_run, lambda study: [MlflowListener(study)])
said = [str(each.message) for each in caught if each.category is ft.ForktuneWarning]
assert any("MlflowListener raised" in each for each in said), said
assert any("goes on without it" in each for each in said), said
mlflow.set_tracking_uri("sqlite:///mlflow.db")
(study := ft.load()).run(train, trials=3, listeners=[MlflowListener(study)], progress=False)
show()
"""
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    runs = json.loads(succeeded(launch(STUDY + MLFLOW + ending, loopback_only=True)))
    assert [steps for _, _, _, steps, *_ in runs] == [[1, 2, 3, 4], [1], [], [3, 4]]


def records_in(path):
    """The records of an offline run's file, which fits one block of LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at = path.read_bytes(), 7
    while at < len(data):
        _, length, _ = struct.unpack_from("<IHB", data, at)
        yield Record.FromString(data[at + 7 : (at := at + 7 + length)])


def test_wandb_has_one_run_for_each_trial_with_its_parent_and_its_ending(launch):
    ending = """
from forktune.integrations.wandb import WandbListener

made = []
search(train, lambda study: made or made.append(WandbListener(study, project="p")) or made)
"""
    succeeded(launch(STUDY + ending, loopback_only=True))
    runs = {}
    for path in sorted(
        Path("wandb").glob("offline-run-*/*.wandb"), key=lambda p: p.stat().st_mtime
    ):
        run = runs.setdefault(int(path.stem.rpartition("-")[2]), {"steps": []})
        for record in records_in(path):
            items = (*record.summary.update, *record.history.item)
            found = {each.key or each.nested_key[0]: json.loads(each.value_json) for each in items}
            run["steps"] += [found["step"]] if record.HasField("history") else []
            run |= found | ({"exit": record.exit.exit_code} if record.HasField("exit") else {})
    keys = ("forktune/state", "exit", "forktune/parent", "steps")
    assert [[runs[number][key] for key in keys] for number in sorted(runs)] == [
        ["complete", 0, None, [1, 2, 3, 4]],
        ["pruned", 0, None, [1]],
        ["failed", 1, None, []],
        ["complete", 0, 0, [3, 4]],
    ]
