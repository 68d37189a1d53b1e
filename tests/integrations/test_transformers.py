"""What is particular to `Trainer`. test_conformance.py has the rest."""

import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import transformers as hf

import forktune as ft
from forktune.integrations.transformers import train

from services import HOST, closed_port
from support import HELPERS, ROOT, children, memory_study, pretrained, run, states
from training import Transformers

TASK = Transformers()


def forked(objective, params, changes, at, horizon, **settings):
    (study := memory_study(horizon=horizon, **settings)).enqueue(params)
    run(study, objective, trials=1, budget=at)
    study.fork(0, changes)
    study.stop(0)
    run(study, objective, trials=1)
    assert states(study) == ["pruned", "complete"]
    return study


def test_a_child_joins_its_own_schedule_and_decay_in_mid_epoch():
    def objective(trial):
        options = {
            "weight_decay": trial.suggest_float("decay", 0, 1),
            "warmup_steps": trial.suggest_int("warmup", 1, 9),
            "lr_scheduler_type": "linear",
        }
        rates[trial.number] = []
        trainer = TASK.trainer(
            trial.suggest_float("lr", 0, 1), rates[trial.number].append, **options
        )
        try:
            train(trial, trainer)
        finally:
            decays[trial.number] = [each["weight_decay"] for each in trainer.optimizer.param_groups]

    rates, decays = {}, {}
    forked(
        objective,
        {"lr": 0.1, "decay": 0.1, "warmup": 2},
        {"lr": 0.2, "decay": 0.3, "warmup": 8},
        4,
        10,
    )
    assert rates[1] == pytest.approx(
        [0.2 * share for share in (4 / 8, 5 / 8, 6 / 8, 7 / 8, 1, 1 / 2)]
    )
    assert decays == {0: [0.1, 0], 1: [0.3, 0]}
    assert list(Path("output").glob("*")) == []


@pytest.mark.parametrize(("size", "updates"), [(4, 10), (20, 2)])
def test_a_child_with_another_batch_size_trains_the_epochs_that_are_left(size, updates):
    def objective(trial):
        options = {"per_device_train_batch_size": trial.suggest_int("size", 2, 20)}
        rates.clear()
        TASK.train(
            trial, 0.1, rates.append, eval_strategy="epoch", lr_scheduler_type="linear", **options
        )

    rates = []
    study = forked(objective, {"size": 8}, {"size": size}, 2, 4)
    assert list(study.best.reports) == [3, 4]
    assert rates == pytest.approx(
        [0.05 * (1 - done / (2 * updates)) for done in range(2 * updates)]
    )


def test_shrink_and_perturb_shrinks_the_donors_weights():
    def objective(trial):
        trainer = TASK.trainer(0.0 * trial.suggest_float("x", 0, 1))
        trainer.model.classifier.bias.data.fill_(4)
        train(trial, trainer)
        trial.set_attr("bias", trainer.model.classifier.bias[0].item())

    restart = ft.ShrinkPerturb(shrink=0.5, noise=0.125)
    scheduler = ft.Pbt(2, sync=True, tie_break="oldest", restart=restart)
    run(study := memory_study(horizon=4, scheduler=scheduler), objective, trials=5)
    assert [child.attrs["bias"] for child in children(study)] == [2.5]


def test_the_scored_weights_are_saved_and_not_those_that_are_loaded_at_the_end():
    def objective(trial):
        options = {"metric_for_best_model": "loss", "load_best_model_at_end": True, "save_steps": 2}
        trainer = TASK.trainer(0.0, **options)
        trainer.add_callback(hf.EarlyStoppingCallback(3))
        train(trial, trainer)
        trainer.model.classifier.bias.data[0] = 9

    study = memory_study(horizon=20)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for budget in (6, 99):
            run(study, objective, trials=1, budget=budget)
    assert any('pass score="best"' in str(each.message) for each in caught)
    assert list(study.best.reports) == [2, 4, 6, 8]
    assert TASK.score(study) == pytest.approx(study.best.value)


def test_three_drawn_epochs_are_not_taken_for_the_default():
    def objective(trial):
        epochs = trial.suggest_int("passes", 3, 3)
        TASK.train(trial, 0.1, id, eval_strategy="epoch", num_train_epochs=epochs)

    run(study := memory_study(horizon=4), objective, trials=1)
    assert study.best.step == 3


def test_a_metric_that_contradicts_the_direction_is_not_ranked_in_silence():
    def objective(trial):
        train(trial, TASK.trainer(**named))

    named = {}
    with pytest.raises(ft.RunFailedError, match="less is better in eval_loss"):
        run(memory_study(horizon=2, direction="maximize"), objective, trials=1)
    named = {"metric_for_best_model": "spread"}
    with pytest.warns(ft.ForktuneWarning, match="ranked by eval_loss, and not by eval_spread"):
        run(memory_study(horizon=2), objective, trials=1)


def test_no_callback_is_told_of_a_folder_that_is_not_there():
    class Uploading(hf.TrainerCallback):
        def on_save(self, args, state, *_, **__):
            assert Path(args.output_dir, f"checkpoint-{state.global_step}").exists()

    def objective(trial):
        (trainer := TASK.trainer()).add_callback(Uploading())
        train(trial, trainer)

    assert run(memory_study(horizon=2), objective, trials=1).states == {"complete": 1}


def test_an_optimizer_that_counts_in_its_groups_goes_on():
    def objective(trial):
        TASK.train(trial, 0.1, id, optim="schedule_free_adamw")

    straight, resumed = memory_study(horizon=4), memory_study(horizon=4)
    for study, budget in ((straight, 4), (resumed, 2), (resumed, 4)):
        run(study, objective, trials=1, budget=budget)
    assert resumed.best.reports == pytest.approx(straight.best.reports, rel=1e-5)


def test_several_data_sets_make_one_report():
    def objective(trial):
        trainer = TASK.trainer(eval_on_start=True)
        trainer.eval_dataset = {"a": list(TASK.DATA[:4]), "b": list(TASK.DATA[4:8])}
        train(trial, trainer, monitor=["eval_a_loss", "eval_b_loss"])

    run(study := memory_study(horizon=4, direction=["minimize"] * 2), objective, trials=1)
    assert list(study.trials[0].reports) == [2, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_strategy": "no"}, "never evaluates"),
        ({"num_train_epochs": 4}, "would train for 20 steps, and the study's horizon is 4"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ft.RunFailedError, match=message):
        run(memory_study(horizon=4), lambda trial: TASK.train(trial, 0.1, id, **options), trials=1)


@pytest.mark.long
def test_it_resumes_and_forks_under_torchrun(monkeypatch):
    Path("train.py").write_text(f"""if True:
        import os, sys
        sys.path.append({str(HELPERS)!r})
        import forktune as ft
        from training import Transformers

        def watch(rate):
            with open(f"rates-{{trial.number}}-{{os.environ['RANK']}}", "a") as file:
                print(rate, file=file)

        trial = ft.current_trial()
        # Or the Trainer multiplies this model's loss, which is a mean already, by the ranks.
        settings = dict(ddp_backend="gloo", average_tokens_across_devices=False)
        Transformers().train(trial, trial.suggest_float("lr", 0, 1), watch, **settings)
    """)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += [f"--master-addr={HOST}", f"--master-port={closed_port()}"]
    study = forked(ft.Subprocess([*launcher, "train.py"]), {"lr": 0.1}, {"lr": 0.02}, 2, 4)
    assert [Path(f"rates-1-{rank}").read_text().split() for rank in "01"] == [["0.02"] * 2] * 2
    assert TASK.score(study) == pytest.approx(study.best.value, rel=1e-5)
    assert len(list(Path(study.fetch_checkpoint()).glob("rng_state_*"))) == 2


def test_the_example_fine_tunes_a_pretrained_model():
    pretrained("sentence-transformers/all-MiniLM-L6-v2")
    command = [sys.executable, ROOT / "examples/fine_tune.py"]
    subprocess.check_output([*command, "1"])
    command.append("2")
    assert "Held-out accuracy" in subprocess.check_output(command, text=True)
    assert "Resumed at epoch 1" in ft.load().explain()
    assert ft.load().best.metrics[ft.load().best.step]["eval_accuracy"] > 0.3  # Chance is 0.17.
