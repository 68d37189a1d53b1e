"""LightGBM, with a boosting round as the step."""

from typing import Any

from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.integrations._reporting import (
    Monitor,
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
_SEED = ("seed", "random_seed", "random_state")
# The seeds of what is drawn anew each round. That of the binning must stay as it was.
_ROUND_SEEDS = ("bagging_seed", "feature_fraction_seed", "extra_seed", "drop_seed")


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
    saved: lightgbm.Booster | None = trial.load_state()
    if saved is not None:
        if rounds_left <= 0:
            return saved
        options["init_model"] = saved
    own_set = _rebuilt(train_set)
    options["valid_sets"] = [
        own_set if each is train_set else _rebuilt(each) for each in options.get("valid_sets") or ()
    ]
    options["callbacks"] = [_SavingCallback(trial, monitor), *(options.get("callbacks") or ())]
    params = {name: value for name, value in params.items() if name not in _ROUNDS}
    return lightgbm.train(_seeded(params, trial), own_set, rounds_left, **options)


class PruningCallback:
    """Reports each round of `lightgbm.cv` or a scikit-learn estimator, and saves nothing."""

    # After the callbacks that log, and before early stopping, which ends training by raising.
    order = 25

    def __init__(self, trial: Trial, monitor: Monitor | None = None) -> None:
        self._trial = checked_trial(trial)
        self._monitor = monitor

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
    def _state(self, model: Any) -> Any:
        return model


def _rebuilt(dataset: lightgbm.Dataset) -> lightgbm.Dataset:
    """Resuming writes the saved model's scores into a dataset, where later trials would meet them.

    One that has freed its data is refused at once, rather than at the first resume.
    """
    if dataset.data is None:
        raise InvalidArgumentError(
            "Resuming needs a Dataset's raw data, and this one has none. Make it from the rows "
            "themselves, and if anything else uses it first, with free_raw_data=False."
        )
    fields = ("label", "weight", "group", "init_score", "feature_name", "categorical_feature")
    given = {name: getattr(dataset, name) for name in (*fields, "position", "params")}
    return lightgbm.Dataset(dataset.data, **given)


def _seeded(params: dict[str, Any], trial: Trial) -> dict[str, Any]:
    seed = next((params[name] for name in _SEED if name in params), None)
    if seed is None:
        params = params | {"seed": (seed := trial.seed)}
    if not trial.start_step:
        return params
    return params | {
        name: resumed_seed(trial, params.get(name, seed), name) for name in _ROUND_SEEDS
    }
