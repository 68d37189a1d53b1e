"""Stable-Baselines3, with an environment step as the step."""

from collections.abc import Callable
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from forktune.attaching import generators
from forktune.core import checks
from forktune.core.decisions import ShrinkPerturb
from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.diagnostics.warning import warn
from forktune.integrations._reporting import Reporter, resumed_seed, total_steps
from forktune.trial import Trial

with needs_extra("sb3", "The Stable-Baselines3 integration"):
    import torch
    from stable_baselines3 import HerReplayBuffer
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
    from stable_baselines3.common.save_util import recursive_getattr

    from forktune.attaching.torch_modules import shrink_and_perturb
    from forktune.attaching.torch_schedules import AppliedRate
    from forktune.attaching.torch_tensors import on_cpu, shapes_in

__all__ = ["learn", "restore"]

Model = TypeVar("Model", bound=BaseAlgorithm)

# What an algorithm has counted so far, as opposed to what it was told.
_PROGRESS = (
    "num_timesteps",
    "_n_updates",
    "_n_calls",
    "_episode_num",
    "_current_progress_remaining",
    "exploration_rate",
    "ep_info_buffer",
    "ep_success_buffer",
)
_STATISTICS = ("obs_rms", "ret_rms")


def learn(
    trial: Trial,
    model: Model,
    total_timesteps: int | None = None,
    *,
    every: int,
    score: Callable[[Model], Any] | None = None,
    **options: Any,
) -> Model:
    """Run `model.learn` for a trial that can be pruned, paused, resumed and forked.

    Build `model` anew from the trial's parameters. What the checkpoint has learnt is loaded into
    it, and no hyperparameter. `total_timesteps`, by default the horizon, includes the checkpoint's.
    It reports after the first update at or past each multiple of `every`, and at the end. The
    value is `score(model)`, by default the mean reward of the latest training episodes.
    """
    total = total_steps(trial, "total_timesteps", total_timesteps)
    reporter = Reporter(trial)
    reporting = _Reporting(reporter, checks.whole("every", every, minimum=1), score)
    if model.num_timesteps:
        raise InvalidArgumentError(
            f"The model has already trained for {model.num_timesteps:,} steps. Build a new one in "
            "the objective: learn loads the trial's checkpoint into it."
        )
    if (state := reporter.load_state()) is not None:
        shapes = shapes_in(state["parameters"]["policy"]), shapes_in(model.policy.state_dict())
        reporter.require_fit(*shapes, state.get("params", {}))
        _resume(trial, model, state)
    reporter.expect_difference("environments cannot be saved, so it starts new episodes")
    optimizer = getattr(model, "actor", model.policy).optimizer
    reporter.attempt.progress.read_rate = AppliedRate(optimizer).read
    # Or all would share a folder, since none resets its count of steps.
    name = options.get("tb_log_name", type(model).__name__)
    options["tb_log_name"] = f"{name}_trial_{trial.number}" + f"_{trial.replicate}" * bool(
        trial.replicate
    )
    if model.num_timesteps < total:
        callbacks = [*_listed(options.pop("callback", None)), reporting]
        model.learn(total - model.num_timesteps, callbacks, reset_num_timesteps=False, **options)
    reporter.end()
    return model


def restore(model: Model, state: dict[str, Any]) -> Model:
    """Load what was learnt, such as `study.load_state()`, into a model of the same shape."""
    for name, saved in state["parameters"].items():
        if isinstance(part := recursive_getattr(model, name), torch.optim.Optimizer):
            # Its moments, but its own rate, momentum and decay.
            saved = saved | {"param_groups": part.state_dict()["param_groups"]}
        part.load_state_dict(saved)
    with torch.no_grad():
        for name, variable in _learnt_variables(model).items():
            variable.copy_(state["variables"][name])
    vars(model).update(state["progress"])
    if (normalizer := model.get_vec_normalize_env()) is not None:
        vars(normalizer).update(state["statistics"])
    elif "obs_rms" in state["statistics"]:
        message = (
            "This policy was trained on normalized observations, and the model's environment has "
            "no VecNormalize to take their statistics. Wrap it in one, as in training."
        )
        warn("normalizer-missing", message)
    return model


class _Reporting(BaseCallback):
    def __init__(self, reporter: Reporter, every: int, score: Callable[[Any], Any] | None) -> None:
        super().__init__()
        self._reporter = reporter
        self._every = every
        self._score = score
        self._reported = reporter.trial.start_step

    def _on_step(self) -> bool:
        return not self._reporter.stopped

    def _on_rollout_start(self) -> None:
        # Unlike the end of a rollout, this comes after the update that used it.
        due = self.model.num_timesteps // self._every > self._reported // self._every
        if due and (self._score or self.model.ep_info_buffer):
            self._report()

    def _on_training_end(self) -> None:
        if not self._reporter.stopped and self.model.num_timesteps > self._reported:
            self._report()

    def _report(self) -> None:
        model, episodes = self.model, self.model.ep_info_buffer
        if not (self._score or episodes):
            raise InvalidArgumentError(
                "No episode was recorded, so there is no reward to report. Wrap the environment "
                "in Monitor or VecMonitor, or pass score=."
            )
        metrics = {
            name: fmean(episode[key] for episode in episodes)
            for name, key in (("ep_rew_mean", "r"), ("ep_len_mean", "l"))
            if episodes
        }
        value = self._score(model) if self._score else metrics["ep_rew_mean"]
        self._reported, params = model.num_timesteps, self._reporter.trial.params
        self._reporter.report(value, self._reported, metrics, lambda: _capture(model, params))


def _listed(callback: Any) -> list[BaseCallback]:
    if callback is None or isinstance(callback, list):
        return callback or []
    return [callback if isinstance(callback, BaseCallback) else ConvertCallback(callback)]


def _capture(model: BaseAlgorithm, params: dict[str, Any]) -> dict[str, Any]:
    normalizer = model.get_vec_normalize_env()
    buffer = getattr(model, "replay_buffer", None)
    return {
        "parameters": on_cpu(model.get_parameters()),
        "variables": on_cpu(_learnt_variables(model)),
        "params": params,
        "progress": _present(model, _PROGRESS),
        "statistics": {} if normalizer is None else _present(normalizer, _STATISTICS),
        "replay": None if buffer is None else _capture_replay(buffer),
        "generators": generators.capture(),
    }


def _resume(trial: Trial, model: BaseAlgorithm, state: dict[str, Any]) -> None:
    if isinstance(mode := trial.restart_mode, ShrinkPerturb):
        weights = state["parameters"]["policy"]
        shrink_and_perturb(weights, model.policy, mode)
        state["parameters"] = {"policy": weights}  # The moments belong to the old weights.
    restore(model, state)
    if state["replay"]:
        _restore_replay(vars(model)["replay_buffer"], state["replay"])
    # Environments cannot be saved in general. They start new episodes.
    model.set_random_seed(resumed_seed(trial, trial.seed if model.seed is None else model.seed))
    generators.restore(state["generators"])


def _learnt_variables(model: BaseAlgorithm) -> dict[str, torch.Tensor]:
    """Return the trained tensors outside the policy, such as SAC's entropy coefficient."""
    _, names = model._get_torch_save_params()  # noqa: SLF001
    named = {name: recursive_getattr(model, name) for name in names}
    return {name: value for name, value in named.items() if getattr(value, "requires_grad", False)}


def _present(owner: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if name in names}


def _capture_replay(buffer: Any) -> dict[str, Any]:
    """Copy the replay buffer's rows that are in use. It is allocated whole, and often huge."""
    # One more row can hold the next observation, and HER has a column with a row for each env.
    rows = buffer.buffer_size if buffer.full else max(buffer.pos + 1, buffer.n_envs)
    return {
        "arrays": {key: array[:rows] for key, array in _arrays(buffer).items()},
        "place": _present(buffer, ("pos", "full")),
        "size": buffer.buffer_size,
    }


def _restore_replay(buffer: Any, saved: dict[str, Any]) -> None:
    if buffer.buffer_size != saved["size"]:
        raise InvalidArgumentError(
            f"The replay buffer was saved with {saved['size']:,} rows, and now has "
            f"{buffer.buffer_size:,}. Suggest buffer_size with frozen=True."
        )
    for key, array in _arrays(buffer).items():
        array[: len(saved["arrays"][key])] = saved["arrays"][key]
    vars(buffer).update(saved["place"])
    # The episodes in progress end here, so no return may run on into the next ones.
    if isinstance(buffer, HerReplayBuffer):
        buffer.truncate_last_trajectory()
    elif buffer.handle_timeout_termination:
        last = buffer.pos - 1
        unfinished = buffer.dones[last] == 0
        buffer.dones[last, unfinished] = buffer.timeouts[last, unfinished] = 1


def _arrays(buffer: object) -> dict[tuple[str, str], Any]:
    """Return a buffer's arrays. Observations that are dicts have one for each key."""
    return {
        (name, key): array
        for name, value in vars(buffer).items()
        for key, array in (value if isinstance(value, dict) else {"": value}).items()
        if isinstance(array, np.ndarray)
    }
