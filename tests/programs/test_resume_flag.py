"""A script with its own --resume pauses and forks with no edit."""

import json
import sys
from pathlib import Path

import pytest

import forktune as ft

from support import run

pytestmark = pytest.mark.slow

# It writes in two halves, and its model is the list of the rates that it has trained with.
SCRIPT = """
import json, os, sys, time

order, name, first, lr, epochs, *resume = sys.argv[1:]
first, lr = int(first), float(lr)
if resume == ["--resume"]:
    resume.append(name)
model = json.load(open(resume[1])) if resume else []

def save(epoch):
    text = json.dumps(model)
    with open(name.format(epoch), "w") as file:
        file.write(text[:1])
        file.flush()
        time.sleep(0.02)
        file.write(text[1:])

if "initial" in order:
    save(first - 1)
for epoch in range(len(model) + first, int(epochs) + first):
    time.sleep(float(os.environ.get("SECONDS", 0.25)))
    model.append(lr)
    if "before" in order:
        save(epoch)
    print(f"epoch {epoch} loss {-sum(model)!r}")
    if "after" in order:
        save(epoch)
"""


def script(
    order, name="last.pt", checkpoint="last.pt", first=1, resume=("--resume", "{checkpoint}")
):
    Path("train.py").write_text(SCRIPT)
    command = [sys.executable, "-S", "train.py", order, name, first, "{lr}", "{horizon}", *resume]
    metric = r"epoch (?P<step>\d+) loss (?P<value>\S+)"
    space = {"lr": ft.Float(0.1, 1)}
    return ft.Subprocess(command, space, metric=metric, checkpoint=checkpoint, first_step=first)


def model_of(study, number=None):
    [file] = Path(study.fetch_checkpoint(number)).iterdir()
    return json.loads(file.read_text())


def assert_each_checkpoint_is_its_steps(study):
    for trial in study.trials:
        if trial.checkpoint:
            model = model_of(study, trial.number)
            assert (len(model), -sum(model)) == (trial.step, trial.value)


@pytest.mark.parametrize(
    "how",
    [
        {"order": "before"},
        {"order": "after", "first": 0},
        {"order": "initial after", "resume": ["{checkpoint?--resume}"]},
        {"order": "before", "name": "at-{{}}.pt", "checkpoint": "at-*.pt"},
        {"order": "after", "name": "at-{{}}.pt", "checkpoint": "at-{step}.pt", "first": 0},
    ],
    ids=str,
)
def test_it_pauses_and_forks_on_the_right_file(how):
    program, study = script(**how), ft.Study("s", horizon=6)
    for budget in range(3, 6):  # On a busy machine, a step's save may be in doubt.
        run(study, program, trials=1, budget=budget)
        assert_each_checkpoint_is_its_steps(study)
        if study.trials[0].checkpoint:
            break
    step, lr = study.trials[0].step, study.trials[0].params["lr"]
    child = study.fork(0, {"lr": 1.0}, step=step)
    run(study, program, trials=1)
    assert_each_checkpoint_is_its_steps(study)
    assert [list(trial.reports) for trial in study.trials] == [
        [*range(1, 7)],
        [*range(step + 1, 7)],
    ]
    assert study.trials[0].value == -sum([lr] * 6)
    assert study.trials[child].value == -sum([lr] * step + [1.0] * (6 - step))


@pytest.mark.filterwarnings("ignore:.*cannot-pause")
@pytest.mark.parametrize("order", ["before", "after"])
def test_a_script_that_outruns_forktune_is_never_given_another_steps_file(order, monkeypatch):
    monkeypatch.setenv("SECONDS", "0")
    program, study = script(order), ft.Study("s", horizon=40)
    for budget in range(3, 30, 4):
        run(study, program, trials=1, budget=budget)
        assert_each_checkpoint_is_its_steps(study)
    run(study, program, trials=1)
    assert study.best.value == -sum([study.best.params["lr"]] * 40)


def test_messages_speak_of_the_study_file(monkeypatch):
    monkeypatch.setenv("SECONDS", "0")
    program = script("never", checkpoint=None, resume=())
    study = ft.Study("s", horizon=4, scheduler=ft.PromotionAsha(1))
    with pytest.warns(ft.ForktuneWarning, match="In the study file, the key checkpoint"):
        run(study, program, trials=6)
    with pytest.raises(ft.NoResultError, match="In the study file"):
        study.fetch_checkpoint()


@pytest.mark.parametrize(
    ("how", "options", "message"),
    [
        ({"resume": ()}, {}, "never gives the script its checkpoint"),
        ({"checkpoint": "{trail}.pt"}, {}, "Did you mean 'trial'"),
        ({"first": 2}, {}, "first_step must be 0 or 1"),
        ({}, {"workers": 2}, "overwrite each other's last.pt"),
    ],
)
def test_a_set_up_that_cannot_work_is_refused_before_it_trains(how, options, message):
    study = ft.Study("s", horizon=4)
    with pytest.raises(ft.InvalidArgumentError, match=message):
        run(study, script("before", **how), trials=2, **options)
    assert study.trials == []
