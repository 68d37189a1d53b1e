import random
import re
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest

import forktune as ft

import support

HORIZON = 16


def descend(trial, saves=("weight", "velocity"), noise=None, calls=None):
    """Descent with momentum. `noise` makes the generator of its gradients' noise."""
    lr = trial.suggest_float("lr", 1e-3, 0.02, log=True)
    state = {"weight": 1.0, "velocity": 0.0} | trial.load_state(init=dict)
    generator = noise and noise(trial)
    for step in trial.steps():
        if calls is not None:
            calls.append((trial.number, step))
        state["velocity"] = 0.8 * state["velocity"] + state["weight"]
        state["velocity"] += generator.gauss(0, 0.2) if generator else 0
        state["weight"] -= lr * state["velocity"]
        trial.set_attr("last", step)
        trial.report(state["weight"], step, state={key: state[key] for key in saves})


class Steady(float):
    def gauss(self, *_):
        return self / 100


forgetful = partial(descend, saves=["weight"])


def in_one_go(lr, steps=HORIZON):
    weight, velocity = 1.0, 0.0
    for _ in range(steps):
        velocity = 0.8 * velocity + weight
        weight -= lr * velocity
    return weight


def auto_study(**settings):
    return support.new_study(horizon=HORIZON, scheduler=ft.Auto(), **settings)


def told(study):
    return "\n".join(study.explain(trial.number) for trial in study.trials)


def test_a_sound_objective_pays_one_step_and_nothing_else_changes():
    runs = {}
    for rehearse in (False, True):
        study, heard, calls = auto_study(rehearse=rehearse), [], []
        objective = partial(descend, calls=calls)
        steps = support.run(study, objective, trials=12, listeners=[heard.append]).steps
        assert steps == len(calls)
        runs[rehearse] = (steps - rehearse, support.story(study), heard)
        assert all(trial.attrs == {"last": max(trial.reports)} for trial in study.trials)
    assert runs[True] == runs[False]
    assert told(study).count("resumed at step 1, it gave the same next report") == 1
    assert [step for number, step in calls if number >= 12] == [2]
    assert study.verify()


@pytest.mark.parametrize(
    "noise",
    [lambda trial: random.Random(trial.seed), lambda _: random.Random(0), "unrepeatable"],
    ids=["order unsaved", "order unsaved, constant seed", "unrepeatable"],
)
@pytest.mark.parametrize("scheduler", [ft.Auto(), ft.Pbt(4, sync=True)])
def test_noise_is_no_fault_and_costs_four_steps(noise, scheduler):
    seeds, calls = iter(range(1000)), []
    noise = noise if callable(noise) else lambda _: random.Random(next(seeds))
    study = support.new_study(horizon=HORIZON, scheduler=scheduler)
    support.run(study, partial(descend, noise=noise, calls=calls), trials=8)
    assert "within the objective's own noise" in told(study)
    assert sum(number >= len(study.trials) for number, _ in calls) == 4
    assert study.verify()


@pytest.mark.parametrize("forgets", [False, True])
def test_a_loop_that_it_cannot_see_is_rehearsed_again_later(forgets):
    def train(trial):
        lr = trial.suggest_float("lr", 0.01, 0.05)
        loss = trial.load_state(init=lambda: 1.0)
        for count, step in enumerate(range(trial.start_step + 1, HORIZON + 1), 1):
            # The omission shows only after a quarter of the horizon.
            loss *= 1 - lr + (forgets and count == 1 and step > HORIZON // 4)
            trial.report(loss, step, state=loss)

    study = auto_study()
    with pytest.warns(ft.ForktuneWarning, match="pruning alone") if forgets else nullcontext():
        support.run(study, train, budget=10 * HORIZON)
    assert len(set(re.findall(r"Trial \d+ was rehearsed", told(study)))) == 2
    assert study.verify()


@pytest.mark.parametrize("seed", range(4))
def test_lost_weights_are_caught_by_reports_alone_though_each_seed_starts_elsewhere(seed):
    def train(trial):
        lr = trial.suggest_float("lr", 0.4, 0.6)
        trial.load_state()
        excess = random.Random(trial.seed).uniform(0.5, 1.5)
        for step in range(trial.start_step + 1, HORIZON + 1):
            excess *= 1 - lr
            trial.report(lr / 10 + excess, step, state=step)

    study = auto_study(seed=seed)
    with pytest.warns(ft.ForktuneWarning, match="pruning alone"):
        support.run(study, train, budget=10 * HORIZON)
    assert study.verify()


def test_a_side_run_repeats_the_replicate_that_it_is_of():
    study = auto_study(replicates=2)
    noise = lambda trial: Steady(trial.replicate + trial.seed % 7)  # noqa: E731
    support.run(study, partial(descend, noise=noise), trials=6)
    assert "the same next report" in told(study)


def test_auto_prunes_alone_and_its_scores_are_those_of_unbroken_runs(executor):
    study, heard = support.stored_study(horizon=HORIZON, scheduler=ft.Auto(fork=True)), []
    options = {"executor": executor, "workers": 1 + (executor == "process")}
    with pytest.warns(ft.ForktuneWarning, match=r"`state\['velocity'\]`.* pruning alone") as said:
        support.run(study, forgetful, budget=120, **options)
    assert len(said) == 1
    complete = [t for t in study.trials if t.state == "complete" and not t.discarded]
    assert study.best in complete
    assert [t.value for t in complete] == [in_one_go(t.params["lr"]) for t in complete]
    assert study.advise()[0].kind == "resuming"
    assert "did not come back as saved" in told(study)

    reopened = support.load()
    support.run(reopened, forgetful, budget=200, listeners=[heard.append])
    assert "started" in (kinds := {event.kind for event in heard})
    assert not kinds & {"paused", "forked"}
    assert reopened.verify()


@pytest.mark.parametrize("name", ["ray", "dask"])
def test_it_runs_on_a_cluster(request, name):
    study = support.stored_study(horizon=HORIZON, scheduler=ft.Auto())
    with pytest.warns(ft.ForktuneWarning, match="velocity.*pruning alone"):
        support.run(study, forgetful, trials=4, executor=support.executor_named(request, name))
    assert study.best.value == in_one_go(study.best.params["lr"])


def test_a_result_that_the_budget_cannot_train_again_is_kept_and_doubted():
    support.run(
        support.stored_study(horizon=HORIZON, scheduler=ft.Auto(), rehearse=False),
        forgetful,
        budget=32,
    )
    study = support.stored_study(rehearse=True)
    with pytest.warns(ft.ForktuneWarning, match=r"Training trials? .+ in one go may give another"):
        support.run(study, forgetful, budget=46)
    assert study.best.step == HORIZON


def test_a_checkpoint_that_is_never_loaded_spoils_no_report():
    def train(trial):
        lr = trial.suggest_float("lr", 1e-3, 0.02, log=True)
        for trained, step in enumerate(trial.steps(), 1):
            trial.report(in_one_go(lr, trained), step, state=trained)

    study = auto_study()
    with pytest.warns(ft.ForktuneWarning, match="never loaded it. Auto goes on") as said:
        support.run(study, train, trials=12)
    assert (len(said), study.best.step) == (1, HORIZON)
    for trial in study.trials:
        assert trial.reports == {k: in_one_go(trial.params["lr"], k) for k in trial.reports}
    assert study.verify()


@pytest.mark.parametrize(
    "scheduler",
    [ft.Pbt(4, bottom_fraction=0.5), ft.Pbt(4, sync=True), ft.Pbt(1, sync=True), ft.FreezeThaw()],
)
def test_a_scheduler_that_needs_resuming_stops_until_the_objective_is_mended(scheduler):
    study = support.new_study(horizon=HORIZON, scheduler=scheduler)
    for _ in range(2):
        with pytest.raises(ft.RunFailedError, match=r"velocity.*cannot do without resuming"):
            support.run(study, forgetful, trials=8)
    support.run(study, lambda trial: descend(trial), trials=8)
    assert study.best.step == HORIZON
    assert study.verify()


def test_it_can_be_turned_off_after_it_has_failed():
    study = support.stored_study(horizon=8, scheduler=ft.Pbt(2, sync=True))
    with pytest.raises(ft.RunFailedError, match="rehearse=False"):
        support.run(study, forgetful, trials=8)
    study = support.stored_study(rehearse=False)
    assert support.run(study, forgetful, trials=8).forks > 1
    with pytest.raises(ft.InvalidArgumentError, match="rehearse"):
        support.stored_study(rehearse="no")


def test_asked_trials_and_replays_are_never_side_runs():
    study, calls = auto_study(), []
    while trial := study.ask(trials=12):
        forgetful(trial, calls=calls)
        study.tell(trial)
    assert {number for number, _ in calls} == set(range(12))
    calls.clear()
    study.replay(partial(forgetful, calls=calls))
    assert [step for _, step in calls] == list(range(1, HORIZON + 1))


def test_a_side_run_leaves_no_file_and_overwrites_none():
    def train(trial):
        lr = trial.suggest_float("lr", 0.1, 1)
        weight = float(Path(trial.checkpoint, "w").read_text()) if trial.checkpoint else 1.0
        for step in trial.steps():
            weight *= lr
            Path(f"last-{trial.number}").write_text(str(step))
            with trial.checkpoint_dir() as folder:
                (folder / "w").write_text(repr(weight))
            trial.report(weight, step)

    study = support.stored_study(horizon=HORIZON, scheduler=ft.Auto())
    support.run(study, train, trials=8)
    assert "the same next report" in told(study)
    assert all(Path(f"last-{t.number}").read_text() == str(max(t.reports)) for t in study.trials)
    assert all(path.name.split("-")[2] == "0" for path in support.checkpoint_folders())


def test_a_side_run_that_raises_fails_no_trial():
    def train(trial):
        assert trial.number < 12, "no such trial"
        descend(trial)

    study = auto_study()
    support.run(study, train, trials=12)
    assert "failed" not in support.states(study)
    assert "could not be compared: AssertionError: no such trial" in told(study)


def test_the_rehearsal_goes_on_after_its_driver_was_killed(launch):
    script = """
        import os, sys
        import forktune as ft

        def train(trial):
            if trial.number > 1000 and sys.argv[1] == "die":
                os.kill(os.getpid(), 9)
            lr, weight = trial.suggest_float("lr", 0.1, 1), trial.load_state(init=lambda: 1.0)
            for step in trial.steps():
                weight *= lr
                trial.report(weight, step, state=weight)

        ft.Study("s", horizon=16, scheduler=ft.Auto()).run(train, trials=8, progress=False)
    """
    assert launch(script, "die").wait() == -9
    support.succeeded(launch(script, "live"))
    study = ft.load()
    assert "the same next report" in told(study)
    assert not {"failed", "running"} & set(support.states(study))
    assert study.verify()


PRINTS = """
import json, sys
lr, folder, *checkpoint = sys.argv[1:]
weight, start = json.load(open(checkpoint[0])) if checkpoint else (1.0, 0)
for since, step in enumerate(range(start + 1, 17)):
    weight *= 1 - float(lr) * 0.8**since
    json.dump([weight, step], open(path := f"{folder}/{step}", "w"))
    line = {"step": step, "value": weight, "checkpoint": path, "wait": True}
    print("forktune:", json.dumps(line))
    if input() == "stop":
        break
"""
IMPORTS = """
import forktune as ft
trial = ft.current_trial()
lr, weight, rate = trial.suggest_float("lr", 0.1, 0.3), trial.load_state(init=lambda: 1.0), 1.0
for step in trial.steps():
    weight, rate = weight * (1 - lr * rate), rate * 0.8
    trial.report(weight, step, state=weight)
"""


@pytest.mark.slow
def test_the_study_file_turns_it_off():
    Path("train.py").write_text(IMPORTS)
    keys = f'command = ["{sys.executable}", "train.py"]\nhorizon = 4\nscheduler = "auto"\n'
    Path("off.toml").write_text(f"{keys}rehearse = false\n")
    assert support.command("run", "off.toml", "--trials", 4).exit_code == 0
    assert "Resumed" in (story := told(ft.load()))
    assert "rehears" not in story


@pytest.mark.slow
@pytest.mark.parametrize(("script", "suspect"), [(PRINTS, "a schedule's"), (IMPORTS, "`rate`")])
def test_programs_are_rehearsed(script, suspect):
    Path("train.py").write_text(script)
    command = [sys.executable, "train.py", "{lr}", "{checkpoint_dir}", "{checkpoint?{checkpoint}}"]
    study = auto_study()
    with pytest.warns(ft.ForktuneWarning, match=f"{suspect}.*pruning alone"):
        support.run(study, ft.Subprocess(command, {"lr": ft.Float(0.1, 0.3)}), trials=2)
    assert "failed" not in support.states(study)


def test_two_trials_that_record_one_path_are_refused_and_neither_loads_it():
    def train(trial, name):
        lr = trial.suggest_float("lr", 0.1, 1)
        weight = float(Path(trial.checkpoint).read_text()) if trial.checkpoint else 1.0
        for step in trial.steps():
            weight *= lr
            (path := Path(name.format(trial=trial.number, step=step))).write_text(repr(weight))
            trial.record_checkpoint(path)
            trial.report(weight, step)

    study = auto_study()
    with pytest.raises(ft.RunFailedError, match=r"Trials 0 and 1 both recorded .*'epoch_1'"):
        support.run(study, partial(train, name="epoch_{step}"), trials=2)
    assert study.trials[0].checkpoint is None
    assert "one overwrote the other's" in study.explain(0)
    support.run(study, partial(train, name="{trial}_{step}"), trials=2)
    assert study.trials[0].step == HORIZON
    assert [t.value for t in study.trials] == pytest.approx(
        [t.params["lr"] ** t.step for t in study.trials]
    )
    assert study.verify()
