"""LightGBM, with a boosting round as the step."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from forktune.core.errors import InvalidArgumentError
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

with needs_extra("lightgbm", "The LightGBM integration"):
    import lightgbm

__all__ = ["PruningCallback", "train"]

# LightGBM's names for one parameter. In `params`, each overrides the argument.
_ROUNDS = (
    "num_iterations",
    "num_iteration",
    "n_iter",
    "num_tree",
    "num_trees",
    "num_round",
    "num_rounds",
    "nrounds",
    "num_boost_round",
    "n_estimators",
    "max_iter",
)
_PATIENCE = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
_SEED = ("seed", "random_seed", "random_state")
# The seeds of what is drawn anew each round. That of the binning must stay as it was.
_ROUND_SEEDS = ("bagging_seed", "feature_fraction_seed", "extra_seed", "drop_seed")
_SAMPLED = (
    *("bagging_fraction", "subsample", "sub_row", "bagging", "pos_bagging_fraction"),
    *("neg_bagging_fraction", "feature_fraction", "colsample_bytree", "sub_feature"),
    *("feature_fraction_bynode", "colsample_bynode"),
)
_BINARY_FILE = b"______LightGBM_Binary_File_Token______"
_PRUNE_ONLY = "To prune without pausing, pass PruningCallback(trial) to lightgbm.train."


def train(
    trial: Trial,
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int | None = None,
    *,
    monitor: Monitor | None = None,
    **options: Any,
) -> lightgbm.Booster:
    """Run `lightgbm.train` for a trial that can be pruned, paused, resumed and forked.

    `num_boost_round`, by default the horizon, includes the rounds that the trial's checkpoint
    holds, and `params` apply to the rest. `monitor` names the score, such as "valid_0-auc"; the
    default is the last metric on the last of `valid_sets`. The saved state is the booster.
    """
    rounds = next((params[name] for name in _ROUNDS if name in params), num_boost_round)
    rounds_left = total_steps(trial, "num_boost_round", rounds) - trial.start_step
    if _boosting(params) in ("rf", "random_forest"):
        raise InvalidArgumentError(f"LightGBM cannot resume a random forest. {_PRUNE_ONLY}")
    reporter, callbacks = Reporter(trial), list(options.get("callbacks") or ())
    saved: lightgbm.Booster | None = reporter.load_state()
    _note_differences(reporter, params)
    callbacks += _early_stopping_in(params)
    stopping = [each for each in callbacks if hasattr(each, "stopping_rounds")]
    evaluations = reporter.evaluations() if stopping else []
    if saved is not None:
        best = _remind(stopping, evaluations, saved, params)
        if best and not reporter.is_forked:
            saved.best_iteration = best
            return saved
        if rounds_left <= 0:
            return saved
        options["init_model"] = saved
        callbacks = [
            _Shifted(each, trial.start_step)
            if getattr(each, "before_iteration", False) or (evaluations and each in stopping)
            else each
            for each in callbacks
        ]
    own_set = _rebuilt(train_set)
    options["valid_sets"] = [
        own_set if each is train_set else _rebuilt(each) for each in options.get("valid_sets") or ()
    ]
    options["callbacks"] = [_SavingCallback(trial, monitor, evaluations), *callbacks]
    params = {name: value for name, value in params.items() if name not in _ROUNDS + _PATIENCE}
    booster = lightgbm.train(_seeded(params, trial), own_set, rounds_left, **options)
    reporter.end()
    return booster


class PruningCallback:
    """Reports each round of `lightgbm.cv` or a scikit-learn estimator, and saves nothing."""

    order = 25

    def __init__(self, trial: Trial, monitor: Monitor | None = None) -> None:
        self._trial = checked_trial(trial)
        self._monitor = monitor
        # After the callbacks that log, and before early stopping, which ends training by raising.
        # LightGBM looks for it on the instance.
        self.order = type(self).order

    def __call__(self, env: lightgbm.callback.CallbackEnv) -> None:
        results: list[Any] = env.evaluation_result_list or []
        metrics = {f"{data}-{metric}": score for data, metric, score, *_ in results}
        step = self._trial.start_step + env.iteration - env.begin_iteration + 1
        value = monitored(metrics, self._monitor)
        if self._trial.report(value, step, state=self._state(env.model), metrics=metrics).stops:
            raise lightgbm.callback.EarlyStopException(env.iteration, results)

    def _state(self, model: Any) -> Any:
        return None


class _SavingCallback(PruningCallback):
    def __init__(self, trial: Trial, monitor: Monitor | None, evaluations: list[Any]) -> None:
        super().__init__(trial, monitor)
        self._evaluations = evaluations

    def __call__(self, env: lightgbm.callback.CallbackEnv) -> None:
        self._evaluations.append((env.iteration, env.evaluation_result_list))
        super().__call__(env)

    def _state(self, model: Any) -> Any:
        return model


class _Shifted:
    """Has a schedule, or early stopping, count rounds from the first of the lineage."""

    def __init__(self, inner: Any, start: int) -> None:
        self._inner, self._start, self.order = inner, start, getattr(inner, "order", 0)
        self.before_iteration = inner.before_iteration

    def __call__(self, env: lightgbm.callback.CallbackEnv) -> None:
        self._inner(replace(env, begin_iteration=env.begin_iteration - self._start))


class _OffsetDataset(lightgbm.Dataset):
    """Adds a saved model's scores to its `init_score`, which LightGBM would overwrite."""

    offset: Any = None

    def _set_init_score_by_predictor(self, predictor: Any, *arguments: Any, **options: Any) -> Any:
        super()._set_init_score_by_predictor(predictor, *arguments, **options)
        if self.offset is not None and predictor is not None:
            scores = np.asarray(self.get_init_score())
            self.set_init_score(scores + np.reshape(self.offset, scores.shape, order="F"))
        return self


def _boosting(params: dict[str, Any]) -> str:
    names = (name for name in ("boosting", "boosting_type", "boost") if name in params)
    return str(params.get(next(names, ""), "gbdt"))


def _early_stopping_in(params: dict[str, Any]) -> list[Any]:
    """Return the callback that LightGBM would make for itself, where it could not be reminded."""
    rounds = next((params[name] for name in _PATIENCE if name in params), None)
    if not rounds or rounds < 0:
        return []
    is_verbose = params.get("verbosity", params.get("verbose", 1)) > 0
    only_first, delta = params.get("first_metric_only"), params.get("early_stopping_min_delta", 0.0)
    return [lightgbm.early_stopping(rounds, bool(only_first), is_verbose, delta)]


def _remind(
    stopping: list[Any], evaluations: list[Any], saved: lightgbm.Booster, params: dict[str, Any]
) -> int | None:
    """Show early stopping the rounds before a resume. If it stops at the last, return the best."""
    best = None
    for iteration, results in evaluations:
        best, first = None, evaluations[0][0]
        for each in stopping:
            try:
                each(lightgbm.callback.CallbackEnv(saved, params, iteration, first, -1, results))
            except lightgbm.callback.EarlyStopException as stop:
                best = stop.best_iteration + 1
    return best


def _note_differences(reporter: Reporter, params: dict[str, Any]) -> None:
    is_goss = "goss" in (_boosting(params), params.get("data_sample_strategy"))
    is_random = is_goss or _boosting(params) == "dart" or params.get("extra_trees")
    if is_random or any(float(params.get(name, 1)) < 1 for name in _SAMPLED):
        reporter.expect_difference(NEW_SAMPLES)


def _rebuilt(dataset: lightgbm.Dataset) -> lightgbm.Dataset:
    """Resuming writes the saved model's scores into a dataset, where later trials would meet them.

    One that has freed its data is refused at once, rather than at the first resume.
    """
    if dataset.data is None:
        raise InvalidArgumentError(
            "Resuming needs a Dataset's raw data, and this one has none. Make it from the rows "
            "themselves, and if anything else uses it first, with free_raw_data=False."
        )
    if isinstance(dataset.data, str | Path):
        with suppress(OSError), Path(dataset.data).open("rb") as file:
            if file.read(len(_BINARY_FILE)) == _BINARY_FILE:
                raise InvalidArgumentError(
                    f"Resuming needs a Dataset's raw data, and {dataset.data} holds only bins. "
                    f"Make it from the rows themselves. {_PRUNE_ONLY}"
                )
    fields = ("label", "weight", "group", "init_score", "feature_name", "categorical_feature")
    given = {name: getattr(dataset, name) for name in (*fields, "position", "params")}
    rebuilt = _OffsetDataset(dataset.data, **given)
    rebuilt.offset = None if dataset.init_score is None else np.asarray(dataset.init_score)
    return rebuilt


def _seeded(params: dict[str, Any], trial: Trial) -> dict[str, Any]:
    seed = next((params[name] for name in _SEED if name in params), None)
    if seed is None:
        params = params | {"seed": (seed := trial.seed)}
    if not trial.start_step:
        return params
    return params | {
        name: resumed_seed(trial, params.get(name, seed), name) for name in _ROUND_SEEDS
    }
