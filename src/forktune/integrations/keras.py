"""Keras 3, with an epoch as the step."""

import inspect
from numbers import Real
from typing import Any

from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.integrations._reporting import Monitor, Reporter, monitored
from forktune.trial import Trial

with needs_extra("keras", "The Keras integration"):
    import keras

__all__ = ["TrialCallback"]

# What `EarlyStopping`, `ReduceLROnPlateau` and `ModelCheckpoint` have counted so far.
_PROGRESS = ("wait", "best", "best_epoch", "best_weights", "stopped_epoch", "cooldown_counter")


class TrialCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Has `model.fit` train a trial that can be pruned, paused, resumed and forked.

    Build and compile the model anew from the trial's parameters, and pass `epochs=trial.horizon`.
    The callback attaches the model as "model", skips the epochs that its checkpoint has trained,
    and reports the metric `monitor` after each epoch that has it. When the trial must stop, `fit`
    leaves the objective as `trial.report` does.
    """

    def __init__(self, trial: Trial, monitor: Monitor = "val_loss") -> None:
        super().__init__()
        self._reporter = Reporter(trial)
        self._trial, self._monitor = trial, monitor
        self._progress = self._reporter.attempt.progress
        self._is_scored = True
        # By the end of `fit`, Keras may have put an average or earlier weights in the model.
        self._reporter.attempt.saves_at_end = False

    def on_train_begin(self, logs: Any = None) -> None:
        fit, trial = _arguments_of_fit(self.model), self._trial
        self._check(fit)
        trial.attach(model=self.model)
        callbacks = fit["callbacks"]
        self._others = [each for each in callbacks.callbacks if each is not self]
        # Keras is going through this list. The others reset themselves as they are reached.
        callbacks.callbacks.append(keras.callbacks.LambdaCallback(on_train_begin=self._remind))
        callbacks.callbacks = [*self._others, self]  # It reports after they have acted.
        adapter = type(fit["epoch_iterator"].data_adapter).__name__
        if fit["steps_per_epoch"] or adapter in ("TFDatasetAdapter", "GeneratorDataAdapter"):
            self._reporter.expect_difference("its data starts again from the beginning")
        if trial.start_step:
            self._skip_trained_epochs(fit)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._is_scored = self._validates(epoch)
        if not self._is_scored:
            return
        metrics = {name: float(each) for name, each in logs.items() if isinstance(each, Real)}
        self._progress.extras["stopped_early"] = self.model.stop_training
        self._progress.extras["callbacks"] = {
            key: {name: vars(each)[name] for name in _PROGRESS if name in vars(each)}
            for key, each in self._by_key().items()
        }
        value = monitored(metrics, self._monitor)
        if self._trial.report(value, epoch + 1, metrics=metrics, unwind=False).stops:
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        self.model._initial_epoch = None  # noqa: SLF001
        self._reporter.end(trained_since=not self._is_scored)

    def _check(self, fit: dict[str, Any]) -> None:
        epochs, horizon = fit["epochs"], self._trial.horizon
        if epochs == 1 and horizon and horizon > 1 and 1 not in self._trial.params.values():
            raise InvalidArgumentError(
                f"model.fit would train for one epoch, and the study's horizon is {horizon:,}. "
                "Pass epochs=trial.horizon."
            )
        if any(isinstance(e, keras.callbacks.BackupAndRestore) for e in fit["callbacks"].callbacks):
            raise InvalidArgumentError(
                "BackupAndRestore would load another trial's weights. Drop it: the study keeps "
                "the checkpoints."
            )
        self._frequency = fit["validation_freq"] if fit["validation_data"] is not None else 1

    def _validates(self, epoch: int) -> bool:
        every = self._frequency
        return (epoch + 1) % every == 0 if isinstance(every, int) else epoch + 1 in every

    def _skip_trained_epochs(self, fit: dict[str, Any]) -> None:
        done, data = self._trial.start_step, fit["epoch_iterator"]
        has_stopped = self._progress.extras.get("stopped_early") and not self._reporter.is_forked
        self.model._initial_epoch = fit["epochs"] if has_stopped else done  # noqa: SLF001
        # Keras shuffles by a count of the epochs in this call of `fit`.
        if "_epoch" in vars(data.data_adapter):
            vars(data.data_adapter)["_epoch"] += done - fit["initial_epoch"]

    def _remind(self, logs: Any) -> None:
        saved = self._progress.extras.get("callbacks", {})
        for key, each in self._by_key().items():
            vars(each).update(saved.get(key, {}))

    def _by_key(self) -> dict[tuple[str, int], Any]:
        """Return the other callbacks, by their class and their place among those of it."""
        kinds = [type(each).__name__ for each in self._others]
        return {
            (kind, kinds[:place].count(kind)): each
            for place, (kind, each) in enumerate(zip(kinds, self._others, strict=True))
        }


def _arguments_of_fit(model: Any) -> dict[str, Any]:
    """Return the variables of the running `fit`. A callback is told of neither data nor peers."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_locals:
            return dict(frame.f_locals)
    raise InvalidArgumentError(
        f"TrialCallback works only in Keras's own fit, and {type(model).__name__} trains in "
        "another way. In a loop of your own, call trial.attach(model=model) and trial.report."
    )
