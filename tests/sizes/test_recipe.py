"""The recipe that `save` writes, and stretching it with `replay` and `validate`."""

import csv
import json
from pathlib import Path

import pytest

import forktune as ft

from support import command, run


def train(trial):
    lr = trial.suggest_float("lr", 0.01, 1)
    trial.suggest_categorical("note", ["=1|<b>"])
    rates = trial.load_state(init=list)
    for step in trial.steps():
        rates.append(lr * trial.lr_factor(step - 1) / trial.size.get("width", 1))
        trial.report(1 / sum(rates) + trial.seed % 7 / 1000, step, state=rates)


def forked(**settings):
    """Trial 1 has the rate 0.2 for 4 steps, and then 0.6 for 6."""
    study = ft.Study("s", horizon=10, **settings)
    study.enqueue({"lr": 0.2})
    run(study, train, budget=4)
    study.fork(0, {"lr": 0.6})
    run(study, train, trials=1)
    return study


def table(folder):
    with Path(folder, "recipe.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_recipe_has_the_values_that_trained_each_step():
    study = forked(cooldown=0.2)
    rows = table(study.save("winner"))
    assert [float(row["params.lr"]) for row in rows] == [0.2] * 4 + [0.6] * 6
    assert [float(row["lr_factor"]) for row in rows[-3:]] == [1, 0.5, 0]
    assert (float(rows[-1]["value"]), rows[0]["params.note"]) == (study.best.value, "'=1|<b>")
    page = Path("winner/recipe.md").read_text()
    assert "| 0 | 0.2 | =1\\|\\<b\\> |\n| 4 | 0.6 |" in page
    assert "1 for 8 of its 10 steps" in page


def test_the_recipe_has_the_rate_that_an_attached_optimizer_applied():
    torch = pytest.importorskip("torch")

    def objective(trial):
        weight = torch.nn.Parameter(torch.zeros(()))
        optimizer = torch.optim.SGD([weight], trial.suggest_float("lr", 0.5, 0.5))
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, trial.lr_factor)
        model = torch.nn.ParameterList([weight])
        trial.attach(model=model, optimizer=optimizer, schedule=schedule)
        for step in trial.steps():
            weight.grad = torch.ones(())
            optimizer.step()
            schedule.step()
            trial.report(weight.item(), step)

    run(ft.Study("s", horizon=5, cooldown=0.4), objective, trials=1)
    run(study := ft.Study("s", horizon=10), objective, trials=1)
    rows = table(study.save("winner"))
    rates = [float(row["learning_rate"]) for row in rows]
    assert rates == [0.5] * 7 + [0.375, 0.25, 0.125]
    assert (study.best.start_step, study.best.value) == (3, -sum(rates))
    assert "| 0 | 0.5 | 0.5 to 0.125 |" in Path("winner/recipe.md").read_text()


@pytest.mark.parametrize(
    ("horizon", "rates"),
    [(20, [0.2] * 8 + [0.6] * 12), (5, [0.2] * 2 + [0.6] * 3), (1, [0.6])],
)
def test_a_replay_stretches_the_schedule(horizon, rates):
    assert forked().replay(train, horizon=horizon).load_state() == rates


def test_a_replay_stretches_the_cooldown_and_takes_another_size():
    sizes = [{"width": 1, "horizon": 5}, {"width": 2, "horizon": 5}]
    study = ft.Study("s", sizes=sizes, target={"width": 8, "horizon": 10}, cooldown=0.2)
    study.enqueue({"lr": 0.8}, size=sizes[1])
    study.enqueue({"lr": 0.8})
    run(study, train, trials=2)
    assert study.replay(train).value == study.best.value
    assert study.replay(train, size=study.target).load_state() == [0.1] * 9 + [0.05]
    checked = study.validate(train, size={"width": 4}, horizon=10, seeds=3)
    assert checked.replay.load_state(2) == [0.2] * 9 + [0.1]
    assert len(study.trials) == 2
    with pytest.raises(ft.InvalidArgumentError, match="Give only one"):
        study.replay(train, size=study.target, horizon=7)
    with pytest.raises(ft.InvalidArgumentError, match="key of the size"):
        study.replay(train, size={"widht": 4})


def test_replay_and_validate_are_commands():
    forked().close()
    Path("recipe_objective.py").write_text(f"from {__name__} import train")
    Path("s.toml").write_text('objective = "recipe_objective.py:train"\nprogress = false')
    longer = json.loads(
        command("replay", "s.toml", "--horizon", 20, "--json", "--save", "out").stdout
    )
    assert len(longer["reports"]) == 20
    assert longer["value"] == pytest.approx(1 / 8.8, abs=0.007)
    assert any(Path("out/checkpoint").iterdir())
    assert "on 3 fresh seeds" in command("validate", "s.toml", 0, "--seeds", 3).stdout
