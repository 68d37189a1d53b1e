"""A trial as a job of a Hydra app."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import configure_log, run_job, setup_globals
from hydra.types import HydraContext
from hydra.utils import get_method
from omegaconf import DictConfig, open_dict

from forktune.core.compound import as_given
from forktune.hydra_sweeper.overrides import Overrides, as_text
from forktune.programs.space import ConditionalSpace, parameters_for
from forktune.trial import Trial, Unwind, attempt_of

Task = Callable[[DictConfig], Any]

log = logging.getLogger("forktune.hydra")


@dataclass
class Jobs:
    """All that a job needs but its task. A copy in a worker brings Hydra's global state along."""

    config: DictConfig
    context: HydraContext
    overrides: Overrides
    space: ConditionalSpace
    custom_space: str | None
    replicates: int

    def __getstate__(self) -> tuple[Any, ...]:
        return vars(self), Singleton.get_state()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        vars(self).update(state[0])
        Singleton.set_state(state[1])
        setup_globals()

    def check(self) -> None:
        """Compose one job, so that a key which the config lacks is refused before any trial."""
        self._compose(self._lines({n: as_given(s.from_unit(0.5)) for n, s in self.space.items()}))
        if self.custom_space:
            self._custom_function()

    def run(self, task: Task, trial: Trial) -> Any:
        drawn = parameters_for(attempt_of(trial), self.space)
        params = {name: value for name, value in drawn.items() if name in self.space}
        lines = self._lines(params | self._custom_params(trial, params))
        number = trial.number * self.replicates + trial.replicate
        if launches_elsewhere(self.config):
            launcher = Plugins.instance().instantiate_launcher(self.context, task, self.config)
            return launcher.launch([lines], initial_job_idx=number)[0].return_value
        self._log_as_hydra()
        log.info(f"\t#{number} : {' '.join(lines)}")
        config, stops = self._compose(lines), []
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = number

        @wraps(task)
        def until_stopped(cfg: DictConfig) -> Any:
            try:
                return task(cfg)
            except Unwind as stop:  # Held back, so that Hydra ends the job as it does any other.
                stops.append(stop)
                return None

        try:
            job = run_job(
                until_stopped, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.context
            )
        finally:
            self._log_as_hydra()
        if stops:
            raise stops.pop()
        return job.return_value

    def _lines(self, params: dict[str, Any]) -> list[str]:
        keys = self.overrides.keys
        drawn = [f"{keys.get(name, name)}={as_text(value)}" for name, value in params.items()]
        return [*drawn, *self.overrides.fixed.values()]

    def _compose(self, lines: list[str]) -> DictConfig:
        return self.context.config_loader.load_sweep_config(self.config, lines)

    def _log_as_hydra(self) -> None:
        configure_log(self.config.hydra.hydra_logging, self.config.hydra.verbose)

    def _custom_function(self) -> Callable[..., Any]:
        import forktune.integrations.optuna  # noqa: F401  It names the extra, if that is missing.

        return get_method(str(self.custom_space).lstrip("."))

    def _custom_params(self, trial: Trial, params: dict[str, Any]) -> dict[str, Any]:
        """Return what `custom_search_space` suggests, to an Optuna trial that has `params`."""
        if not self.custom_space:
            return {}
        from forktune.integrations.optuna._objective import OptunaTrial

        class Extending(OptunaTrial):
            @property
            def params(self) -> dict[str, Any]:
                return params | super().params

        self._custom_function()(self.config, extending := Extending(trial))
        return {
            k: v for k, v in extending.params.items() if k.lstrip("+") not in self.overrides.fixed
        }


def launcher_of(config: DictConfig) -> str:
    return str(config.hydra.launcher["_target_"]).rpartition(".")[2]


def launches_elsewhere(config: DictConfig) -> bool:
    """The study's own workers stand in for the launchers that use this machine."""
    return launcher_of(config) not in ("BasicLauncher", "JoblibLauncher")


def run_trial(jobs: Jobs, task: Task, definition: str, trial: Trial) -> Any:
    """With the first three bound, the objective. They show its fingerprint the task and config."""
    return jobs.run(task, trial)
