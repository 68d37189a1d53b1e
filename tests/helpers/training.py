"""One small task for each training integration, in the form that the conformance test needs.

`train(trial, lr, watch)` calls `watch` with the rate that the framework is about to step with.
`score(study)` scores the best trial's saved weights. `unresumable(trial)` must be refused.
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
from stable_baselines3 import PPO
from torch.utils.data import DataLoader

from forktune.integrations import lightgbm, lightning, sb3, transformers, xgboost

X = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
Y = X[:, 0] + np.random.default_rng(1).normal(size=64).astype("float32")
ROWS = torch.tensor(np.column_stack([X, Y]))


class Lightning:
    # In the study's unit: the steps between two reports.
    stride = 1

    class Net(LightningModule):
        def __init__(self, lr=0, watch=None):
            super().__init__()
            self.lr, self.watch = lr, watch
            self.layers = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))

        def training_step(self, rows):
            return (self.layers(rows[:, :4])[:, 0] - rows[:, 4]).square().mean()

        def on_before_optimizer_step(self, optimizer):
            self.watch(optimizer.param_groups[0]["lr"])

        def validation_step(self, rows):
            self.log("loss", self.training_step(rows))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.lr)

    def train(self, trial, lr, watch, **options):
        seed_everything(trial.seed, verbose=False)
        quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
        trainer = Trainer(accelerator="cpu", **dict.fromkeys(quiet, False), **options)
        data = DataLoader(ROWS[:32], 8, shuffle=True), DataLoader(ROWS[32:], 32)
        lightning.fit(trial, trainer, self.Net(lr, watch), *data, monitor="loss")

    def score(self, study):
        (net := self.Net().eval()).load_state_dict(study.load_state()["state_dict"])
        return net.training_step(ROWS[32:]).item()

    def unresumable(self, trial):
        self.train(trial, 0.1, id, devices=2, strategy="ddp_spawn")


class Transformers:
    # An epoch has five updates, so most reports come in the middle of one.
    stride = 2
    TOKENS = torch.randint(16, (60, 6), generator=torch.Generator().manual_seed(0))
    DATA = tuple({"input_ids": row, "labels": int(row[0] > 7)} for row in TOKENS)

    class Watching(hf.TrainerCallback):
        def __init__(self, watch):
            self.watch = watch

        def on_pre_optimizer_step(self, *_, optimizer, **__):
            self.watch(optimizer.param_groups[0]["lr"])

    def model(self):
        hf.set_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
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
            callbacks=[self.Watching(watch)],
        )

    def train(self, trial, lr, watch, **options):
        transformers.train(trial, self.trainer(lr, watch, **options))

    def load(self, folder):
        return hf.AutoModelForSequenceClassification.from_pretrained(folder)

    def score(self, study):
        return self.trainer(model=self.load(study.fetch_checkpoint())).evaluate()["eval_loss"]

    def unresumable(self, trial):
        self.train(trial, 0.1, id, auto_find_batch_size=True)


class Peft(Transformers):
    def model(self):
        return peft.get_peft_model(super().model(), peft.LoraConfig(task_type="SEQ_CLS", r=2))

    def load(self, folder):
        return peft.PeftModel.from_pretrained(super().model(), folder)


class StableBaselines:
    stride = 16

    def model(self, lr=0.1, watch=id):
        sizes = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "policy_kwargs": {"net_arch": [4]}}
        model = PPO("MlpPolicy", gymnasium.make("CartPole-v1"), lr, seed=0, device="cpu", **sizes)
        model.policy.optimizer.register_step_pre_hook(
            lambda o, *_: watch(o.param_groups[0]["lr"]) and None
        )
        return model

    @staticmethod
    def value(model):
        return model.policy.predict_values(torch.ones(1, 4)).sin().item()

    def train(self, trial, lr, watch):
        sb3.learn(trial, self.model(lr, watch), every=self.stride, score=self.value)

    def score(self, study):
        return self.value(sb3.restore(self.model(), study.load_state()))

    def unresumable(self, trial):
        sb3.learn(trial, self.model().learn(16), every=self.stride)


class XgBoost:
    stride = 1

    class Watching(xgb.callback.TrainingCallback):
        def __init__(self, watch):
            self.watch = watch

        def before_iteration(self, model, *_):
            self.watch(float(re.search(r'"eta":"([^"]+)', model.save_config())[1]))

    def train(self, trial, lr, watch, **options):
        data, valid = xgb.DMatrix(X[:32], Y[:32]), xgb.DMatrix(X[32:], Y[32:])
        options = {"evals": [(valid, "valid")], "verbose_eval": False} | options
        xgboost.train(
            trial, {"eta": lr, "nthread": 1}, data, callbacks=[self.Watching(watch)], **options
        )

    def score(self, study):
        return np.sqrt(np.mean((study.load_state().predict(xgb.DMatrix(X[32:])) - Y[32:]) ** 2))

    def unresumable(self, trial):
        self.train(trial, 0.1, id, evals=[])


class LightGbm:
    stride = 1

    def train(self, trial, lr, watch, **params):
        def watching(env):
            last_tree = env.model.dump_model()["tree_info"][-1]
            watch(last_tree["shrinkage"] if env.iteration else lr)  # The first holds the mean too.

        params |= {"learning_rate": lr, "min_data_in_leaf": 2, "num_threads": 1, "verbosity": -1}
        data, valid = lgb.Dataset(X[:32], Y[:32]), lgb.Dataset(X[32:], Y[32:])
        lightgbm.train(trial, params, data, valid_sets=[valid], callbacks=[watching])

    def score(self, study):
        return np.mean((study.load_state().predict(X[32:]) - Y[32:]) ** 2)

    def unresumable(self, trial):
        self.train(trial, 0.1, id, boosting="rf", bagging_freq=1, bagging_fraction=0.5)


INTEGRATIONS = [Lightning(), Transformers(), Peft(), StableBaselines(), XgBoost(), LightGbm()]
