"""What is particular to Keras and Flax. test_conformance.py has the rest."""

import keras
import numpy as np
import optax
import pytest
from flax import nnx, serialization

import forktune as ft
from forktune.integrations.keras import TrialCallback

from support import children, memory_study, run

X, Y = np.ones((4, 1), "float32"), np.full((4, 1), 9, "float32")


def line(rate):
    dense = keras.layers.Dense(1, kernel_initializer="ones")
    (model := keras.Sequential([keras.Input((1,)), dense])).compile(
        keras.optimizers.SGD(rate), "mae"
    )
    return model


def restarting(objective):
    """Return a study in which one child is shrunk at step 2, and that child."""
    scheduler = ft.Pbt(2, sync=True, restart=ft.ShrinkPerturb(0.5, 0.25))
    run(study := memory_study(horizon=4, scheduler=scheduler), objective, trials=5)
    return study, *children(study)


def test_a_keras_child_is_shrunk_and_keeps_the_cuts_on_a_plateau(tmp_path):
    def objective(trial):
        model = line(trial.suggest_float("lr", 0.1, 1))
        plateau = keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=99)
        noting = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda *_: first.setdefault(trial.number, model.get_weights()[0].item())
        )
        callbacks = [TrialCallback(trial, "loss"), plateau, noting]
        model.fit(X, Y, epochs=trial.horizon, callbacks=callbacks, verbose=0)

    first = {}
    study, child = restarting(objective)
    donors = 1 + 2 * study.trials[child.parent].params["lr"]
    assert first[child.number] == pytest.approx(0.5 * donors + 0.25)
    rates = [child.metrics[epoch]["learning_rate"] for epoch in (3, 4)]
    assert rates == pytest.approx([child.params["lr"] / 2, child.params["lr"] / 4])
    saved = keras.saving.load_model(study.save(tmp_path / "best") / "checkpoint/model.keras")
    assert saved.get_weights() == study.load_state()["model"]["weights"]


def test_a_fit_of_the_default_length_is_refused():
    with pytest.raises(ft.InvalidArgumentError, match=r"epochs=trial\.horizon"):
        line(0.1).fit(X, Y, callbacks=[TrialCallback(memory_study(horizon=4).ask())], verbose=0)


def test_a_flax_child_is_shrunk_and_loses_its_moments_but_not_its_schedule(tmp_path):
    def objective(trial):
        model = nnx.Linear(1, 1, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
        rate = optax.exponential_decay(trial.suggest_float("lr", 0.1, 1), 1, 0.5)
        optimizer = nnx.Optimizer(model, optax.adam(rate), wrt=nnx.Param)
        trial.attach(model=model, optimizer=optimizer)
        counts = [int(each.count[...]) for each in optimizer.opt_state]
        first.setdefault(trial.number, counts)
        for step in trial.steps():
            optimizer.update(model, nnx.grad(lambda each: each.kernel[0, 0])(model))
            trial.report(float(model.kernel[0, 0]), step)

    first = {}
    study, child = restarting(objective)
    mixed = 0.5 * study.trials[child.parent].reports[2] + 0.25
    assert first[child.number] == [0, 2]
    assert child.reports[3] == pytest.approx(mixed - child.params["lr"] / 4, abs=1e-4)
    saved = (study.save(tmp_path / "best") / "checkpoint/model.msgpack").read_bytes()
    assert serialization.msgpack_restore(saved)["kernel"].item() == study.best.value
