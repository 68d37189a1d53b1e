"""The tasks of `training` for Flax and Keras, apart so that other tests need not import those."""

import keras
import numpy as np
import optax
from flax import nnx

from forktune.integrations.keras import TrialCallback

from training import Patience, Task, X, Y


class Flax(Task):
    def net(self, seed=0, width=4):
        rngs = nnx.Rngs(seed)
        first, last = nnx.Linear(4, width, rngs=rngs), nnx.Linear(width, 1, rngs=rngs)
        return nnx.Sequential(first, nnx.Dropout(0.2, rngs=rngs), last)

    @staticmethod
    def loss(net, rows):
        return ((net(X[rows])[:, 0] - Y[rows]) ** 2).mean()

    def train(self, trial, lr, watch, length=None, patience=None, width=4):
        net, stopping = self.net(trial.seed, width), Patience(patience)
        optimizer = nnx.Optimizer(net, optax.inject_hyperparams(optax.adam)(lr), wrt=nnx.Param)
        order = np.random.default_rng(trial.seed)
        trial.attach(model=net, optimizer=optimizer, order=order, stopping=stopping)
        for epoch in trial.steps(length):
            if stopping.waited >= stopping.patience:
                break
            net.train()
            watch(float(optimizer.opt_state.hyperparams["learning_rate"][...]))
            optimizer.update(net, nnx.grad(self.loss)(net, order.choice(32, 32)))
            net.eval()
            stopping.note(loss := float(self.loss(net, slice(32, None))))
            trial.report(loss, epoch)

    def score(self, study):
        nnx.update(net := self.net(), study.load_state()["model"])
        net.eval()
        return float(self.loss(net, slice(32, None)))

    def unresumable(self, trial):
        trial.attach(moments=optax.adam(0.1).init(X))


class Keras(Task):
    other_metric = "val_mae"

    def model(self, lr=0.1, width=4):
        layers = keras.layers.Dense(width), keras.layers.Dropout(0.2), keras.layers.Dense(1)
        model = keras.Sequential([keras.Input((4,)), *layers])
        model.compile(keras.optimizers.Adam(lr), "mse", metrics=["mae"])
        return model

    def train(self, trial, lr, watch, length=None, patience=None, width=4, is_named=False, more=()):
        keras.utils.set_random_seed(trial.seed)
        model = self.model(lr, width)
        watching = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda *_: watch(float(model.optimizer.learning_rate.numpy()))
        )
        ours = TrialCallback(trial, self.other_metric) if is_named else TrialCallback(trial)
        stopping = keras.callbacks.EarlyStopping(patience=patience or 99)
        options = {"validation_data": (X[32:], Y[32:]), "validation_batch_size": 32, "verbose": 0}
        callbacks = [ours, watching, stopping, *more]
        model.fit(X[:32], Y[:32], 16, length or trial.horizon, callbacks=callbacks, **options)

    def score(self, study):
        (model := self.model()).set_weights(study.load_state()["model"]["weights"])
        return model.evaluate(X[32:], Y[32:], verbose=0)[0]

    def unresumable(self, trial):
        self.train(trial, 0.1, id, more=[keras.callbacks.BackupAndRestore("backup")])
