import signal
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import BackboneFinetuning, EarlyStopping, ModelCheckpoint
from optuna_integration import PyTorchLightningPruningCallback
from torch.optim import lr_scheduler as schedules
from torch.utils.data import DataLoader

import forktune as ft
from forktune.integrations.lightning import fit
from forktune.integrations.optuna import wrap

from support import HELPERS, children, memory_study, run, states

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*many workers")

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
ONE_BATCH = DataLoader([0.0])
ROWS = torch.linspace(-1, 1, 24).reshape(12, 2)


def trainer(**options):
    defaults = {"accelerator": "cpu", "enable_checkpointing": False}
    return Trainer(**(QUIET | defaults | options))


class Climber(LightningModule):
    """Each step of plain SGD adds lr to w. It notes what the optimizer holds as it steps."""

    def __init__(self, lr, schedule=None):
        super().__init__()
        self.lr, self.schedule, self.used = lr, schedule, []

    def setup(self, stage):
        self.w = torch.nn.Parameter(torch.ones(()).double())

    def training_step(self, batch):
        return -self.w

    def on_before_optimizer_step(self, optimizer):
        self.used.append(optimizer.param_groups[0]["lr"])

    def validation_step(self, batch):
        self.log_dict({"w": self.w, "flat": 0.0})

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.lr)
        if self.schedule is None:
            return optimizer
        config = {"scheduler": self.schedule(optimizer, self.lr), "monitor": "flat"}
        return {"optimizer": optimizer, "lr_scheduler": config}


class Regressor(LightningModule):
    def __init__(self, lr, decay, watch):
        super().__init__()
        self.save_hyperparameters(ignore="watch")
        self.watch = watch
        layers = torch.nn.Linear(2, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1)
        self.net = torch.nn.Sequential(*layers)

    def training_step(self, batch, index):
        if index == 1:
            self.watch(self.current_epoch)
        return (self.net(batch) - batch.sum(1, keepdim=True)).square().mean()

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch, None))

    def configure_optimizers(self):
        settings = {"lr": self.hparams.lr, "weight_decay": self.hparams.decay}
        optimizer = torch.optim.AdamW(self.parameters(), **settings)
        return [optimizer], [{"scheduler": schedules.StepLR(optimizer, 4, 0.8), "interval": "step"}]


def regress(trial, watch=id, **options):
    seed_everything(trial.seed)
    lr, decay = trial.suggest_float("lr", 1e-3, 0.1), trial.suggest_float("decay", 0.01, 0.1)
    loaders = DataLoader(ROWS, 4, shuffle=True), DataLoader(ROWS, 12)
    fit(trial, own := trainer(**options), Regressor(lr, decay, watch), *loaders, monitor="loss")
    return own.callback_metrics["loss"]


def climber(used, schedule=None, **options):
    def objective(trial):
        model = Climber(trial.suggest_float("lr", 0.1, 1), schedule)
        try:
            fit(trial, trainer(**options), model, ONE_BATCH, ONE_BATCH, monitor="w")
        finally:
            used.setdefault(trial.number, []).extend(model.used)

    return objective


def uninterrupted(params, horizon):
    (study := memory_study(horizon=horizon)).enqueue(params)
    run(study, regress, trials=1)
    return study.best.reports


@pytest.mark.long
@pytest.mark.parametrize("by", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_killed_run_ends_as_one_that_ran_through(killed_study, by):
    study, trained = killed_study(regress, at=4, interval=3, horizon=6, by=by), []
    run(study, lambda trial: regress(trial, trained.append), trials=1)
    assert (states(study), trained) == (["complete"], [5] if by is signal.SIGTERM else [3, 4, 5])
    assert study.best.reports == uninterrupted(study.best.params, 6)


# The tests of `trial.attach` have all the others, which are restored in the same way.
SCHEDULES = {
    "lambda": lambda optimizer, lr: schedules.LambdaLR(optimizer, lambda n: 1 / (1 + lr * n)),
    "plateau": lambda optimizer, lr: schedules.ReduceLROnPlateau(optimizer, "min", 0.5, 0),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_child_joins_its_own_schedule_at_the_donors_step(population, name):
    run(study := population(4), climber(used := {}, SCHEDULES[name]), trials=5)
    (child,) = children(study)
    for trial in (child, study.trials[child.parent]):
        plain = Climber(trial.params["lr"], SCHEDULES[name])
        trainer(max_epochs=8).fit(plain, ONE_BATCH, ONE_BATCH)
        assert used[trial.number] == pytest.approx(plain.used[trial.start_step :])


def test_a_child_keeps_the_moments_and_takes_its_own_decay(population):
    seen = {}

    def objective(trial):
        class Peek(Callback):
            def on_train_batch_start(self, trainer, *_):
                (optimizer,) = trainer.optimizers
                steps = [int(state["step"]) for state in optimizer.state.values()]
                decay = optimizer.param_groups[0]["weight_decay"]
                seen.setdefault(trial.number, (decay, steps, trainer.global_step))

        return regress(trial, callbacks=[Peek()])

    run(study := population(1), objective, trials=5)
    (child,) = children(study)
    assert seen[child.number] == (child.params["decay"], [3] * 4, 3)
    Regressor(0, 0, id).load_state_dict(study.load_state()["state_dict"])


def test_shrink_and_perturb_gives_a_child_its_donors_weights_shrunk(population):
    run(study := population(2, restart=ft.ShrinkPerturb(0.4, 0.1)), climber({}), trials=5)
    (child,) = children(study)
    start = 0.4 * study.trials[child.parent].reports[2] + 0.1 * 1
    assert child.reports[3] == pytest.approx(start + child.params["lr"])


def test_a_child_has_its_own_patience():
    def objective(trial):
        stopping = EarlyStopping("flat", patience=trial.suggest_int("patience", 1, 9))
        fit(trial, trainer(callbacks=stopping), Climber(1), ONE_BATCH, ONE_BATCH, monitor="w")

    assert forked(objective, {"patience": 2}, {"patience": 4}, 2, 9).step == 5


def test_a_stop_is_no_crash_to_lightning():
    seen = []

    class Witness(Callback):
        def on_exception(self, *_):
            seen.append("crash")

        def on_fit_end(self, trainer, _):
            seen.append(trainer.current_epoch)

    def objective(trial):
        callbacks = [Witness(), ModelCheckpoint("own"), EarlyStopping("loss", patience=9)]
        regress(trial, callbacks=callbacks, enable_checkpointing=True, min_epochs=5, max_epochs=5)
        seen.append("returned")

    study = memory_study()
    run(study, objective, budget=2)
    assert (seen, states(study)) == ([2], ["waiting"])
    run(study, objective, trials=1)
    assert (seen, states(study)) == ([2, 5, "returned"], ["complete"])


def test_a_trial_paused_at_its_last_epoch_still_has_its_metrics():
    study = memory_study()
    for budget in (2, 9):
        run(study, lambda trial: regress(trial, max_epochs=2), trials=1, budget=budget)
    assert (states(study), study.best.value) == (["complete"], study.best.reports[2])


def test_without_a_horizon_the_last_state_is_saved_after_fit():
    run(study := memory_study(), climber({}, max_epochs=3), trials=1)
    assert study.load_state()["state_dict"]["w"] == pytest.approx(study.best.value)


def test_only_validated_epochs_are_reported():
    run(study := memory_study(horizon=4), climber({}, check_val_every_n_epoch=2), trials=1)
    assert list(study.best.reports) == [2, 4]


def test_mistakes_are_named():
    def attempt(own, horizon=2):
        trial = memory_study(horizon=horizon).ask()
        fit(trial, own, Climber(0.1), ONE_BATCH, ONE_BATCH, monitor="flta")

    with pytest.raises(ValueError, match="Did you mean 'flat'"):
        attempt(trainer())
    with pytest.raises(ValueError, match="max_epochs"):
        attempt(trainer(), horizon=None)
    with pytest.raises(ValueError, match="devices=1"):
        attempt(trainer(devices=2, strategy="ddp"))


def test_optunas_callback_prunes_under_wrap():
    def objective(trial):
        own = trainer(max_epochs=3, callbacks=[pruning := callback(trial, "w")])
        own.fit(Climber(trial.number + 1), ONE_BATCH, ONE_BATCH)
        pruning.check_pruned()

    callback = PyTorchLightningPruningCallback
    run(study := memory_study(horizon=3, scheduler=ft.AshaPruner()), wrap(objective), trials=3)
    assert (study.trials[0].reports, study.trials[2].reports) == ({1: 2, 2: 3, 3: 4}, {1: 4})
    assert (study.trials[0].state, study.trials[2].state) == ("complete", "pruned")


def test_a_compiled_model_is_shrunk_too(population):
    def objective(trial):
        model = torch.compile(Climber(0 * trial.suggest_float("x", 0, 1)), backend="eager")
        fit(trial, trainer(), model, ONE_BATCH, ONE_BATCH, monitor="w")

    run(study := population(1, restart=ft.ShrinkPerturb(0.5, 0)), objective, trials=5)
    assert [child.value for child in children(study)] == [0.5]


def forked(objective, params, changes, at, horizon):
    (study := memory_study(horizon=horizon)).enqueue(params)
    run(study, objective, trials=1, budget=at)
    study.fork(0, changes)
    study.stop(0)
    run(study, objective, trials=1)
    return study.trials[1]


def test_a_child_goes_on_fine_tuning_at_its_own_rates():
    class Headed(Climber):
        def setup(self, stage):
            self.backbone, self.head = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1, bias=False)

        def training_step(self, batch):
            self.used.append([each["lr"] for each in self.optimizers().param_groups])
            self.log("trains", float(self.backbone.bias.requires_grad))
            return self.head(self.backbone(torch.ones(1)))

        def on_before_optimizer_step(self, optimizer):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.head.parameters(), self.lr)

    def objective(trial):
        models.append(model := Headed(trial.suggest_float("lr", 0, 1)))
        model.setup("fit"), vars(model).update(setup=lambda stage: None)
        unfreezing = BackboneFinetuning(1, lambda_func=lambda _: 2, initial_denom_lr=1)
        fit(
            trial,
            trainer(callbacks=[unfreezing], limit_val_batches=0),
            model,
            ONE_BATCH,
            monitor="trains",
        )

    models = []
    child = forked(objective, {"lr": 0.1}, {"lr": 0.01}, 2, 4)
    assert models[-1].used == [pytest.approx([0.01, 0.002]), pytest.approx([0.01, 0.004])]
    assert child.reports == {3: 1, 4: 1}


@pytest.mark.parametrize("size", [2, 6])
def test_a_child_with_another_batch_size_is_at_the_same_share_of_its_schedule(size):
    class Decaying(Climber):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 1)
            schedule = schedules.LinearLR(optimizer, 1, 0, self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def objective(trial):
        models.append(model := Decaying(1))
        data = DataLoader(ROWS, trial.suggest_int("size", 1, 12))
        fit(trial, trainer(), model, data, ONE_BATCH, monitor="w")

    models, left = [], 24 // size
    forked(objective, {"size": 4}, {"size": size}, 2, 4)
    assert models[-1].used == pytest.approx([0.5 * (1 - done / left) for done in range(left)])


def test_the_saved_weights_are_not_those_that_the_objective_goes_on_to_load():
    def objective(trial):
        fit(trial, trainer(max_epochs=3), model := Climber(1), ONE_BATCH, ONE_BATCH, monitor="w")
        model.w.data.fill_(-1)

    run(study := memory_study(), objective, trials=1)
    assert study.load_state()["state_dict"]["w"] == study.best.value == 4


def test_a_new_trial_in_a_slurm_job_ignores_a_stray_checkpoint(monkeypatch):
    (earlier := trainer(max_epochs=1)).fit(Climber(100), ONE_BATCH)
    earlier.save_checkpoint("hpc_ckpt_1.ckpt")
    for name, value in {"NTASKS": 1, "JOB_ID": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    (study := memory_study(horizon=2)).enqueue({"lr": 1})
    run(study, climber({}), trials=1)
    assert study.best.reports == {1: 2, 2: 3}


@pytest.mark.long
def test_ddp_resumes_and_forks_in_a_program(monkeypatch):
    Path("train.py").write_text(f"""if True:
        import os, sys
        sys.path.append({str(HELPERS)!r})
        import forktune as ft
        from training import Lightning

        def watch(rate):
            with open(f"rates-{{trial.number}}-{{os.environ['LOCAL_RANK']}}", "a") as file:
                print(rate, file=file)

        trial = ft.current_trial()
        Lightning().train(trial, trial.suggest_float("lr", 0, 1), watch, devices=2, strategy="ddp")
    """)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    child = forked(ft.Subprocess([sys.executable, "train.py"]), {"lr": 0.1}, {"lr": 0.02}, 1, 2)
    assert (child.state, list(child.reports)) == ("complete", [2])
    assert [Path(f"rates-1-{rank}").read_text().split() for rank in "01"] == [["0.02"] * 2] * 2
