"""Registers `hydra/sweeper=forktune`. Every Hydra app imports this, so it loads nothing more."""

from importlib.util import find_spec
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.experimental.callback import Callback
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig, read_write

_TARGET = "hydra_plugins.forktune_sweeper.ForktuneSweeper"
_OPTUNAS = "hydra_plugins.hydra_optuna_sweeper"
# Listed so that the command line can set them without a "+".
KEYS = """
    study_name n_trials n_jobs params search_space custom_search_space max_failure_rate
    name storage direction unit horizon seed replicates fan_sync_steps aggregate checkpoints score
    keep_best learn_from trials budget max_forks max_cost patience retries timeout trial_timeout
    workers executor cpus_per_trial gpus_per_trial lease preemption_grace progress space scheduler
    cluster rehearse sizes target cooldown
""".split()  # noqa: SIM905
_SAMPLERS = {
    "tpe": "TPE",
    "motpe": "MOTPE",
    "random": "Random",
    "grid": "Grid",
    "gp": "GP",
    "qmc": "QMC",
    "cmaes": "CmaEs",
    "nsgaii": "NSGAII",
    "nsgaiii": "NSGAIII",
}


class ForktuneSweeper(Sweeper):
    """Runs a multirun as a study."""

    def __init__(self, **keys: Any) -> None:
        pass  # They are read in `sweep`, where Hydra does not bury an error in one of its own.

    def setup(self, *, hydra_context: Any, task_function: Any, config: DictConfig) -> None:
        self.hydra_context, self.config, self._task = hydra_context, config, task_function

    def sweep(self, arguments: list[str]) -> None:
        from forktune.hydra_sweeper.sweep import sweep

        assert self.config is not None
        assert self.hydra_context is not None
        sweep(self.config, self.hydra_context, self._task, arguments)


class Retarget(Callback):
    """Many configs for the Optuna sweeper repeat its `_target_`, which would replace this one."""

    def on_multirun_start(self, config: DictConfig, **others: Any) -> None:
        if config.hydra.sweeper.get("_target_", "").startswith(_OPTUNAS):
            with read_write(config.hydra.sweeper):
                config.hydra.sweeper["_target_"] = _TARGET


def _register() -> None:
    store, group = ConfigStore.instance().store, "hydra/sweeper"
    defaults = [{"sampler": "default"}, "forktune_retarget", "_self_"]
    node = {"defaults": defaults, "_target_": _TARGET, "_recursive_": False}
    store("forktune", node | dict.fromkeys(KEYS), group, provider="forktune")
    retarget = {"hydra": {"callbacks": {"forktune": {"_target_": f"{__name__}.Retarget"}}}}
    store("forktune_retarget", retarget, group, "_global_", provider="forktune")
    options = dict.fromkeys(["_target_", "seed", "n_startup_trials"])
    store("default", options, f"{group}/sampler", provider="forktune")
    if find_spec(_OPTUNAS) is None:  # Or else these names are its own.
        for name, kind in _SAMPLERS.items():
            sampler = options | {"_target_": f"optuna.samplers.{kind}Sampler"}
            store(name, sampler, f"{group}/sampler", provider="forktune")


_register()
