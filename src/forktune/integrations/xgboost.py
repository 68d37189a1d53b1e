"""XGBoost, with a boosting round as the step."""

from typing import Any

from forktune.core.extras import needs_extra
from forktune.integrations._reporting import (
    NEW_SAMPLES,
    Monitor,
    Reporter,
    checked_trial,
    monitored,
    resumed_seed,
    total_steps,
)
from forktune.trial import Trial

with needs_extra("xgboost", "The XGBoost integration"):
    import xgboost
    from xgboost.callback import EarlyStopping

__all__ = ["PruningCallback", "train"]

_COUNT_SAVED_ROUNDS = (EarlyStopping, xgboost.callback.TrainingCheckPoint)
_SAMPLED = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")


def train(
    trial: Trial,
    params: dict[str, Any],
    dtrain: xgboost.DMatrix,
    num_boost_round: int | None = None,
    *,
    monitor: Monitor | None = None,
    **options: Any,
) -> xgboost.Booster:
    """Run `xgboost.train` for a trial that can be pruned, paused, resumed and forked.

    `num_boost_round`, by default the horizon, includes the rounds that the trial's checkpoint
    holds, and `params` apply to the rest. `monitor` names the score, such as "valid-logloss"; the
    default is the last metric on the last of `evals`. The saved state is the booster.
    """
    rounds_left = total_steps(trial, "num_boost_round", num_boost_round) - trial.start_step
    reporter = Reporter(trial)
    saved: xgboost.Booster | None = reporter.load_state()
    if saved is not None:
        if rounds_left <= 0:
            return saved
        # The trees alone. A whole booster would bring the donor's training parameters.
        options["xgb_model"] = saved.save_raw("ubj")
    callbacks = list(options.get("callbacks") or ())
    if rounds := options.pop("early_stopping_rounds", None):
        callbacks.append(EarlyStopping(rounds=rounds, maximize=options.get("maximize")))
    stopping = [each for each in callbacks if isinstance(each, EarlyStopping)]
    _note_differences(reporter, dict(params))
    if saved is not None:
        callbacks = [
            each if isinstance(each, _COUNT_SAVED_ROUNDS) else _Shifted(each, trial.start_step)
            for each in callbacks
        ]
    if stopping:
        callbacks.append(_Reminder(reporter, stopping))
    saving = _SavingCallback(trial, monitor, reporter.evaluations() if stopping else [])
    options["callbacks"] = [saving, *callbacks]
    params = dict(params)
    seed = params.pop("random_state", params.get("seed", trial.seed))
    params["seed"] = seed if saved is None else resumed_seed(trial, seed)
    booster = xgboost.train(params, dtrain, rounds_left, **options)
    reporter.end()
    return booster


class PruningCallback(xgboost.callback.TrainingCallback):
    """Reports each round of `xgboost.cv` or a scikit-learn estimator, and saves nothing."""

    def __init__(self, trial: Trial, monitor: Monitor | None = None) -> None:
        self._trial = checked_trial(trial)
        self._monitor = monitor

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        # Cross-validation gives a mean and a deviation.
        metrics = {
            f"{data}-{metric}": scores[-1][0] if isinstance(scores[-1], tuple) else scores[-1]
            for data, history in evals_log.items()
            for metric, scores in history.items()
        }
        step = self._trial.start_step + epoch + 1
        value = monitored(metrics, self._monitor)
        stops = self._trial.report(value, step, state=self._state(model), metrics=metrics).stops
        if stops and model.attr("best_iteration") is None:
            model.set_attr(best_iteration=str(step - 1))  # `xgboost.cv` expects it after a stop.
        return stops

    def _state(self, model: Any) -> Any:
        return None


class _SavingCallback(PruningCallback):
    def __init__(self, trial: Trial, monitor: Monitor | None, evaluations: list[Any]) -> None:
        super().__init__(trial, monitor)
        self._evaluations = evaluations
        self._latest: tuple[int, Any] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._latest = (epoch, evals_log)
        self._evaluations.append(
            {data: {name: log[name][-1:] for name in log} for data, log in evals_log.items()}
        )
        return super().after_iteration(model, epoch, evals_log)

    def after_training(self, model: Any) -> Any:
        # XGBoost 3.0 calls callbacks in any order, so early stopping may hide the last round.
        epoch, log = self._latest or (0, {})
        if any(len(scores) > epoch + 1 for data in log.values() for scores in data.values()):
            self.after_iteration(model, epoch + 1, log)
        return model

    def _state(self, model: Any) -> Any:
        return model


class _Reminder(xgboost.callback.TrainingCallback):
    """Shows early stopping the rounds before a resume, so that it stops where it would have."""

    def __init__(self, reporter: Reporter, stopping: list[EarlyStopping]) -> None:
        self._earlier, self._stopping = list(reporter.evaluations()), stopping
        self._may_stop = not reporter.is_forked

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        earlier, self._earlier, verdicts = self._earlier, [], []
        for past_epoch, log in enumerate(earlier, -len(earlier)):
            verdicts = [each.after_iteration(model, past_epoch, log) for each in self._stopping]
        return self._may_stop and any(verdicts)


class _Shifted(xgboost.callback.TrainingCallback):
    """Has a callback count rounds from the first of the lineage, so that a schedule goes on."""

    def __init__(self, inner: xgboost.callback.TrainingCallback, start: int) -> None:
        self._inner, self._start = inner, start

    def before_training(self, model: Any) -> Any:
        model = self._inner.before_training(model)
        if isinstance(self._inner, xgboost.callback.LearningRateScheduler):
            self._inner.after_iteration(model, self._start - 1, {})  # It sets the next round's.
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return self._inner.before_iteration(model, self._start + epoch, evals_log)

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return self._inner.after_iteration(model, self._start + epoch, evals_log)

    def after_training(self, model: Any) -> Any:
        return self._inner.after_training(model)


def _note_differences(reporter: Reporter, params: dict[str, Any]) -> None:
    if any(float(params.get(name, 1)) < 1 for name in _SAMPLED) or params.get("rate_drop"):
        reporter.expect_difference(NEW_SAMPLES)
