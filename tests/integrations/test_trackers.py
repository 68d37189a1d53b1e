"""MLflow on a local store and W&B offline, each in a process that has only loopback."""

import json
import shutil
import struct
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from services import closed_port
from support import ROOT, succeeded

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
mlflow.set_experiment("s")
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


def offline_runs():
    """Each trial's run as W&B would have it once every part is synced."""
    runs, paths = {}, Path("wandb").glob("offline-run-*/*.wandb")
    for path in sorted(paths, key=lambda path: path.stat().st_mtime):
        run = runs.setdefault(int(path.stem.rpartition("-")[2]), {"step": [], "began": []})
        for record in records_in(path):
            run |= {"project": record.run.project} if record.HasField("run") else {}
            run |= {"exit": record.exit.exit_code} if record.HasField("exit") else {}
            for each in (*record.summary.update, *record.history.item):
                key, value = each.key or each.nested_key[0], json.loads(each.value_json)
                if key not in ("step", "began"):
                    run[key] = value
                elif record.HasField("history"):
                    run[key].append(value)
    return [runs[number] for number in sorted(runs)]


def test_wandb_has_one_run_for_each_trial_with_its_parent_and_its_ending(launch):
    ending = """
from forktune.integrations.wandb import WandbListener

search(train, lambda study: [WandbListener(study, project="p")])
"""
    succeeded(launch(STUDY + ending, loopback_only=True))
    keys = ("forktune/state", "exit", "forktune/parent", "step")
    assert [[run[key] for key in keys] for run in offline_runs()] == [
        ["complete", 0, None, [1, 2, 3, 4]],
        ["pruned", 0, None, [1]],
        ["failed", 1, None, []],
        ["complete", 0, 0, [3, 4]],
    ]


def test_trackers_have_the_scored_report_and_no_secret(launch):
    script = """
import json, mlflow
import forktune as ft
from forktune.integrations.mlflow import MlflowListener
from forktune.integrations.tensorboard import TensorBoardListener
from forktune.integrations.wandb import WandbListener

def train(trial):
    token = trial.suggest_categorical("hub_token", ["hush" + "1Named"])
    for step, loss in enumerate([3, 1, 2], 1):
        trial.set_constraint("size", -step)
        trial.report(loss, step, metrics={"acc": step / 10})
    if trial.number:
        raise OSError(f"{token} is refused")

mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.set_experiment("s")
study = ft.Study("s", storage=":memory:", horizon=4, score="best")
listeners = [MlflowListener(study), WandbListener(study), TensorBoardListener(study, "board")]
study.run(train, trials=2, listeners=listeners, progress=False)
runs = mlflow.search_runs(experiment_names=["s"], output_format="list")
[run] = [run for run in runs if run.info.run_name == "trial-0"]
print(json.dumps(run.data.metrics))
"""
    in_mlflow, in_wandb = (
        json.loads(succeeded(launch(script, loopback_only=True))),
        offline_runs()[0],
    )
    result = {
        "score": 1,
        "result/step": 2,
        "result/metrics/acc": 0.2,
        "result/constraints/size": -2,
    }
    assert result.items() <= in_mlflow.items()
    assert result.items() <= in_wandb.items()
    files = [Path("mlflow.db"), *Path("wandb").glob("offline-run-*/*.wandb")]
    files += Path("board").glob("trial-0000/*")
    assert [(b"hush1" in path.read_bytes(), b"***" in path.read_bytes()) for path in files] == [
        (False, True)
    ] * 4


def test_what_an_objective_logs_to_mlflow_lands_in_its_trials_run(launch):
    ending = """
mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.set_experiment("s")

def unchanged(trial):
    if trial.number == 1:  # As the Trainer does
        mlflow.log_metric("own", 1, step=trial.start_step)
        return train(trial)
    with mlflow.start_run(nested=trial.number == 0):
        mlflow.log_metric("own", 1, step=trial.start_step)
        mlflow.log_param("rate _log_", f"from {trial.start_step}")  # It differs after a pause.
        train(trial)

with mlflow.start_run(run_name="search"):
    search(unchanged, lambda study: [MlflowListener(study)])
show()
"""
    assert json.loads(succeeded(launch(STUDY + MLFLOW + ending, loopback_only=True))) == [
        ["search", "FINISHED", None, [], [], {}],
        ["trial-0", "FINISHED", "search", [1, 2, 3, 4], [0, 1, 2], {"rate _log_": "from 0"}],
        ["trial-1", "KILLED", "search", [1], [0], {"rate _log_": "0.2"}],
        ["trial-2", "FAILED", "search", [], [0], {"rate _log_": "from 0"}],
        ["trial-3", "FINISHED", "trial-0", [3, 4], [2], {"rate _log_": "from 2"}],
    ]


def test_a_deleted_run_blocks_no_other_and_workers_and_programs_log_to_their_own(launch):
    ending = """
mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.set_experiment("s")

def logs(trial):
    import mlflow
    mlflow.log_metric("own", 1)
    if trial.number == 0:
        trial.report(1, 1)
        client, run = mlflow.MlflowClient(), mlflow.active_run().info.run_id
        while "value" not in client.get_run(run).data.metrics:
            __import__("time").sleep(0.1)
        client.delete_run(run)
        mlflow.log_metric("own", 2)
    return 1

if __name__ == "__main__":
    study = ft.Study("s")
    options = {"listeners": [MlflowListener(study)], "progress": False}
    study.run(logs, trials=2, executor="process", **options)
    script = "import mlflow; mlflow.log_metric('own', 1); print('loss 1')"
    program = ft.Subprocess([sys.executable, "-c", script], {}, metric="loss (?P<value>.+)")
    study.run(program, trials=3, **options)
    assert [trial.state for trial in study.trials] == ["complete"] * 3
    show()
"""
    runs = json.loads(succeeded(launch(STUDY + MLFLOW + ending, loopback_only=True)))
    assert [(name, status, own) for name, status, _, _, own, _ in runs] == [
        ("trial-1", "FINISHED", [0]),
        ("trial-2", "FINISHED", [0]),
    ]


def test_what_an_objective_logs_to_wandb_lands_in_its_trials_run_once(launch):
    ending = """
import wandb
from pathlib import Path
from forktune.integrations.wandb import WandbListener

def unchanged(trial):
    with wandb.init(project="mine", config={"own": trial.number}):
        wandb.log({"began": trial.start_step})
        train(trial)

search(unchanged, lambda study: [WandbListener(study)])
opened = list(Path("wandb").glob("offline-run-*"))
(study := ft.load()).run(unchanged, trials=3, listeners=[WandbListener(study)], progress=False)
assert (wandb.run, list(Path("wandb").glob("offline-run-*"))) == (None, opened)
"""
    succeeded(launch(STUDY + ending, loopback_only=True))
    keys = ("project", "forktune/state", "exit", "began", "step")
    assert [[run[key] for key in keys] for run in offline_runs()] == [
        ["mine", "complete", 0, [0, 1, 2], [1, 2, 3, 4]],
        ["mine", "pruned", 0, [0], [1]],
        ["mine", "failed", 1, [0], []],
        ["mine", "complete", 0, [2], [3, 4]],
    ]


def test_with_no_listener_a_pause_leaves_no_run_open_for_the_next_trial(launch):
    ending = """
import mlflow, wandb
mlflow.set_tracking_uri("sqlite:///mlflow.db")
ids = []

def forgetful(trial):
    ids.extend([wandb.init().id, mlflow.start_run().info.run_id])
    train(trial)

study = ft.Study("s", direction="maximize", horizon=4, scheduler=ft.PromotionAsha(1, 3))
study.run(forgetful, trials=2, budget=2, progress=False)
assert len(set(ids)) == len(ids) >= 4, ids
"""
    succeeded(launch(STUDY + ending, loopback_only=True))


@pytest.mark.long
def test_a_trainer_that_reports_to_both_logs_to_each_trials_run(launch):
    ending = """
import torch, transformers
from forktune.integrations.wandb import WandbListener

class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}

def fit(trial):
    class Reports(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            if "loss" in logs:
                trial.report(trial.number, state.global_step)

    options = {"max_steps": 2, "logging_steps": 1, "save_strategy": "no", "disable_tqdm": True}
    arguments = transformers.TrainingArguments("out", report_to=["mlflow", "wandb"], **options)
    data = [{"x": torch.ones(1), "labels": torch.ones(1)}] * 4
    transformers.Trainer(Model(1, 1), arguments, train_dataset=data, callbacks=[Reports()]).train()

mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.set_experiment("s")
study = ft.Study("s", horizon=2, scheduler=ft.AshaPruner())
study.run(fit, trials=2, listeners=[MlflowListener(study), WandbListener(study)], progress=False)
mlflow.flush_async_logging()
runs = mlflow.search_runs(output_format="list")
print(json.dumps(sorted([r.info.status, {"loss", "score"} <= {*r.data.metrics}] for r in runs)))
"""
    output = succeeded(launch(STUDY + MLFLOW + ending, loopback_only=True))
    assert json.loads(output.splitlines()[-1]) == [["FINISHED", True], ["KILLED", True]]
    runs = [(run["score"], run["train/global_step"], run["exit"]) for run in offline_runs()]
    assert runs == [(0, 2, 0), (1, 1, 0)]


@pytest.mark.service
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("extra", "listener", "written"),
    [
        ("mlflow", "MlflowListener(study)", "mlflow.db"),
        ("wandb", "WandbListener(study)", "wandb/offline-run-*-0/*.wandb"),
        ("tensorboard", "TensorBoardListener(study, 'board')", "board/trial-0000/*"),
    ],
)
def test_each_extra_works_alone_in_a_clean_environment(launch, extra, listener, written):
    shutil.copytree(ROOT / "src", "source/src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    venv.create("clean")
    python = str(Path("clean/bin/python").absolute())
    install = ["--python", python, "install", "--quiet", "--no-compile", f"./source[{extra}]"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    script = f"""
import warnings
import forktune as ft
from forktune.integrations.{extra} import *

warnings.simplefilter("error", ft.ForktuneWarning)
study = ft.Study("s")
study.run(lambda trial: 1.0, trials=1, listeners=[{listener}])
"""
    succeeded(
        launch(
            f"import os; os.execv({python!r}, [{python!r}, '-I', '-c', {script!r}])",
            loopback_only=True,
        )
    )
    assert list(Path().glob(written))
