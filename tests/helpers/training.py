"""One small task for each way to train, in the form that the conformance test needs.

`train(trial, lr, watch)` calls `watch` with the rate that the framework is about to step with. It
may be given a `length` in reports, a `patience`, a `width`, or `is_named`, which has it rank by its
`other_metric`. `score(study)` scores the best trial's saved weights. `unresumable(trial)` must be
refused.
"""

import re

import gymnasium
import lightgbm as lgb
import numpy as np
import peft
import torch
import transformers as hf
import xgboost as xgb
from lightning.pytorch import LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import EarlyStopping
from stable_baselines3 import PPO
from torch.utils.data import DataLoader

from forktune.integrations import lightgbm, lightning, sb3, transformers, xgboost

X = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
Y = X[:, 0] + np.random.default_rng(1).normal(size=64).astype("float32")
ROWS = torch.tensor(np.column_stack([X, Y]))


class Task:
    # In the study's unit: the steps between two reports.
    stride = 1
    # At this rate its score soon stops improving.
    stalling_rate = 0.0
    # What it needs for replicates to differ.
    sampling = {}  # noqa: RUF012
    other_metric = None


class Patience:
    """Early stopping for a loop of one's own."""

    def __init__(self, patience):
        self.patience, self.best, self.waited = patience or np.inf, np.inf, 0

    def note(self, loss):
        self.best, self.waited = min(self.best, loss), (self.waited + 1) * (loss >= self.best)

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


class PyTorch(Task):
    def net(self, width=4):
        layers = torch.nn.Linear(4, width), torch.nn.Dropout(0.2), torch.nn.Linear(width, 1)
        return torch.nn.Sequential(*layers)

    def loss(self, net, rows):
        return (net(rows[:, :4])[:, 0] - rows[:, 4]).square().mean()

    def train(self, trial, lr, watch, length=None, patience=None, width=4):
        torch.manual_seed(trial.seed)
        net, stopping = self.net(width), Patience(patience)
        optimizer = torch.optim.Adam(net.parameters(), lr)
        trial.attach(model=net, optimizer=optimizer, stopping=stopping)
        for epoch in trial.steps(length):
            if stopping.waited >= stopping.patience:
                break
            for rows in DataLoader(ROWS[:32], 8, shuffle=True):
                optimizer.zero_grad()
                self.loss(net.train(), rows).backward()
                watch(optimizer.param_groups[0]["lr"])
                optimizer.step()
            stopping.note(loss := self.loss(net.eval(), ROWS[32:]).item())
            trial.report(loss, epoch)

    def score(self, study):
        (net := self.net().eval()).load_state_dict(study.load_state()["model"])
        return self.loss(net, ROWS[32:]).item()

    def unresumable(self, trial):
        trial.attach(loader=DataLoader(ROWS))


class Lightning(Task):
    other_metric = "root"

    class Net(LightningModule):
        def __init__(self, lr=0, watch=None, width=4):
            super().__init__()
            self.lr, self.watch = lr, watch
            self.layers = PyTorch().net(width)

        def training_step(self, rows):
            return (self.layers(rows[:, :4])[:, 0] - rows[:, 4]).square().mean()

        def on_before_optimizer_step(self, optimizer):
            self.watch(optimizer.param_groups[0]["lr"])

        def validation_step(self, rows):
            self.log_dict({"loss": (loss := self.training_step(rows)), "root": loss.sqrt()})

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.lr)

    def train(
        self, trial, lr, watch, length=None, patience=None, width=4, is_named=False, **options
    ):
        seed_everything(trial.seed, verbose=False)
        options |= {
            "max_epochs": length,
            "callbacks": EarlyStopping("loss", patience=patience or 99),
        }
        quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
        trainer = Trainer(accelerator="cpu", **dict.fromkeys(quiet, False), **options)
        data = DataLoader(ROWS[:32], 8, shuffle=True), DataLoader(ROWS[32:], 32)
        lightning.fit(
            trial,
            trainer,
            self.Net(lr, watch, width),
            *data,
            monitor="root" if is_named else "loss",
        )

    def score(self, study):
        (net := self.Net().eval()).load_state_dict(study.load_state()["state_dict"])
        return net.training_step(ROWS[32:]).item()

    def unresumable(self, trial):
        self.train(trial, 0.1, id, devices=2, strategy="ddp_spawn")


class Transformers(Task):
    # An epoch has five updates, so most reports come in the middle of one.
    stride = 2
    other_metric = "eval_spread"
    TOKENS = torch.randint(16, (60, 6), generator=torch.Generator().manual_seed(0))
    DATA = tuple({"input_ids": row, "labels": int(row[0] > 7)} for row in TOKENS)

    class Watching(hf.TrainerCallback):
        def __init__(self, watch):
            self.watch = watch

        def on_pre_optimizer_step(self, *_, optimizer, **__):
            self.watch(optimizer.param_groups[0]["lr"])

    def model(self, width=8):
        hf.set_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": width, "num_attention_heads": 1}
        return hf.BertForSequenceClassification(
            hf.BertConfig(vocab_size=16, num_hidden_layers=1, **sizes)
        )

    def trainer(self, lr=0.1, watch=id, model=None, **options):
        defaults = {
            "eval_strategy": "steps",
            "eval_steps": self.stride,
            "lr_scheduler_type": "constant",
            "per_device_train_batch_size": 8,
            "per_device_eval_batch_size": 20,
            "use_cpu": True,
            "report_to": "none",
            "disable_tqdm": True,
            "learning_rate": lr,
        }
        return hf.Trainer(
            model or self.model(),
            hf.TrainingArguments("output", **defaults | options),
            train_dataset=list(self.DATA[:40]),
            eval_dataset=list(self.DATA[40:]),
            compute_metrics=lambda output: {"spread": output.predictions.std()},
            callbacks=[self.Watching(watch)],
        )

    def train(
        self, trial, lr, watch, length=None, patience=None, width=8, is_named=False, **options
    ):
        if length:
            options["max_steps"] = length * self.stride
        if patience or is_named:
            metric = "spread" if is_named else "loss"
            options |= {"metric_for_best_model": metric, "greater_is_better": False}
        trainer = self.trainer(lr, watch, self.model(width), **options)
        if patience:
            trainer.add_callback(hf.EarlyStoppingCallback(patience))
        transformers.train(trial, trainer, monitor=None if is_named else "eval_loss")

    def load(self, folder):
        return hf.AutoModelForSequenceClassification.from_pretrained(folder)

    def score(self, study):
        return self.trainer(model=self.load(study.fetch_checkpoint())).evaluate()["eval_loss"]

    def unresumable(self, trial):
        self.train(trial, 0.1, id, auto_find_batch_size=True)


class Peft(Transformers):
    def model(self, width=8):
        return peft.get_peft_model(super().model(), peft.LoraConfig(task_type="SEQ_CLS", r=width))

    def load(self, folder):
        return peft.PeftModel.from_pretrained(super().model(), folder)


class StableBaselines(Task):
    stride = 16

    def model(self, lr=0.1, watch=id, seed=0, width=4):
        sizes = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
        sizes |= {"policy_kwargs": {"net_arch": [width]}, "seed": seed, "device": "cpu"}
        model = PPO("MlpPolicy", gymnasium.make("CartPole-v1"), lr, **sizes)
        model.policy.optimizer.register_step_pre_hook(
            lambda o, *_: watch(o.param_groups[0]["lr"]) and None
        )
        return model

    @staticmethod
    def value(model):
        return model.policy.predict_values(torch.ones(1, 4)).sin().item()

    def train(self, trial, lr, watch, length=None, width=4):
        model = self.model(lr, watch, trial.seed, width)
        sb3.learn(
            trial, model, length and length * self.stride, every=self.stride, score=self.value
        )

    def score(self, study):
        return self.value(sb3.restore(self.model(), study.load_state()))

    def unresumable(self, trial):
        sb3.learn(trial, self.model().learn(16), every=self.stride)


class XgBoost(Task):
    stalling_rate, other_metric = 1.0, "valid-mae"
    sampling = {"subsample": 0.5}  # noqa: RUF012

    class Watching(xgb.callback.TrainingCallback):
        def __init__(self, watch):
            self.watch = watch

        def before_iteration(self, model, *_):
            self.watch(float(re.search(r'"eta":"([^"]+)', model.save_config())[1]))

    def train(
        self, trial, lr, watch, length=None, patience=None, is_named=False, subsample=1, **options
    ):
        data, valid = xgb.DMatrix(X[:32], Y[:32]), xgb.DMatrix(X[32:], Y[32:])
        options = {"evals": [(valid, "valid")], "verbose_eval": False} | options
        options |= {"early_stopping_rounds": patience, "callbacks": [self.Watching(watch)]}
        params = {"eta": lr, "nthread": 1, "subsample": subsample, "eval_metric": ["mae", "rmse"]}
        monitor = self.other_metric if is_named else None
        xgboost.train(trial, params, data, length, monitor=monitor, **options)

    def score(self, study):
        return np.sqrt(np.mean((study.load_state().predict(xgb.DMatrix(X[32:])) - Y[32:]) ** 2))

    def unresumable(self, trial):
        self.train(trial, 0.1, id, evals=[])


class LightGbm(Task):
    stalling_rate, other_metric = 1.0, "valid_0-l1"
    sampling = {"bagging_fraction": 0.5, "bagging_freq": 1}  # noqa: RUF012

    def train(self, trial, lr, watch, length=None, patience=None, is_named=False, **params):
        def watching(env):
            last_tree = env.model.dump_model()["tree_info"][-1]
            watch(last_tree["shrinkage"] if env.iteration else lr)  # The first holds the mean too.

        params |= {"learning_rate": lr, "min_data_in_leaf": 2, "num_threads": 1, "verbosity": -1}
        data, valid = lgb.Dataset(X[:32], Y[:32]), lgb.Dataset(X[32:], Y[32:])
        params |= {"metric": ["l1", "l2"], "early_stopping_round": patience}
        options = {"valid_sets": [valid], "monitor": self.other_metric if is_named else None}
        lightgbm.train(trial, params, data, length, callbacks=[watching], **options)

    def score(self, study):
        return np.mean((study.load_state().predict(X[32:]) - Y[32:]) ** 2)

    def unresumable(self, trial):
        self.train(trial, 0.1, id, boosting="rf", bagging_freq=1, bagging_fraction=0.5)


INTEGRATIONS = [
    *(PyTorch(), Lightning(), Transformers(), Peft()),
    *(StableBaselines(), XgBoost(), LightGbm()),
]
