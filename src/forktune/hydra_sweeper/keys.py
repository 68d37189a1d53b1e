"""The keys of Hydra's Optuna sweeper, as those of a study file."""

from typing import Any

from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from forktune.cli.plugin_tables import SAMPLERS, build, kind_of, reject_unknown
from forktune.cli.space_table import with_grid
from forktune.cli.study_file import RUN_KEYS, STUDY_KEYS
from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.sampler import Sampler
from forktune.hydra_sweeper.jobs import launcher_of, launches_elsewhere
from forktune.programs.space import ConditionalSpace

_OPTUNAS = ["study_name", "n_trials", "n_jobs", "max_failure_rate", "custom_search_space"]
_TABLES = ["params", "search_space", "space", "scheduler", "sampler", "cluster"]
KEYS = [*_OPTUNAS, *_TABLES, *STUDY_KEYS, *RUN_KEYS]
_LIMITS = {"trials", "budget", "max_cost", "timeout", "patience"}
_DEFAULT_TRIALS = 20
# Optuna's samplers that have a counterpart here.
_BUILT_IN = {
    "TPESampler": "tpe",
    "MOTPESampler": "tpe",
    "RandomSampler": "random",
    "GridSampler": "grid",
    "GPSampler": "gp",
    "QMCSampler": "sobol",
}


def read_keys(config: DictConfig) -> dict[str, Any]:
    """Return the keys that are set, under the study file's names where they have one."""
    given: Any = OmegaConf.to_container(config.hydra.sweeper, resolve=True, enum_to_str=True)
    keys = {key: value for key, value in _set(given).items() if not key.startswith("_")}
    reject_unknown("hydra.sweeper", keys, KEYS)
    for table in ("params", "search_space", "space"):
        if not isinstance(keys.setdefault(table, {}), dict):
            raise checks.refuse(f"hydra.sweeper.{table}", "a mapping of parameters", keys[table])
    keys["space"] = {k: _set(v) for k, v in keys.pop("search_space").items()} | keys["space"]
    # The basic launcher runs one job at a time, whatever n_jobs is, and one GPU may hold no more.
    if launcher_of(config) == "BasicLauncher":
        keys.pop("n_jobs", None)
    for theirs, ours in (("study_name", "name"), ("n_trials", "trials"), ("n_jobs", "workers")):
        if theirs in keys:
            keys.setdefault(ours, keys.pop(theirs))
    if isinstance(storage := keys.get("storage"), str):
        scheme, _, rest = storage.partition("://")
        if (kind := scheme.partition("+")[0]) in ("sqlite", "postgresql") and rest:
            keys["storage"] = rest[1:] if kind == "sqlite" else f"{kind}://{rest}"
    sampler = _set(keys.pop("sampler", {}))
    if isinstance(sampler, dict) and "seed" in sampler:
        keys.setdefault("seed", sampler.pop("seed"))
    if sampler:
        keys["sampler"] = _sampler_table(sampler)
    if not _LIMITS & keys.keys():
        keys["trials"] = _DEFAULT_TRIALS
    if launches_elsewhere(config) and (clash := sorted({"scheduler", "cluster"} & keys.keys())):
        raise InvalidArgumentError(
            f"{launcher_of(config)} starts jobs that cannot report to the study, so it cannot go "
            f"with hydra.sweeper.{clash[0]}. Use hydra/launcher=basic, and hydra.sweeper.cluster "
            "for a batch system."
        )
    return keys


def is_grid(keys: dict[str, Any]) -> bool:
    kind = keys.get("sampler", {}).get("type")
    return bool(kind) and kind_of("sampler", kind, SAMPLERS) is SAMPLERS["grid"]


def make_sampler(table: dict[str, Any], space: ConditionalSpace) -> Sampler:
    if "_target_" not in table:
        sampler: Sampler = build("sampler", with_grid(table, space), SAMPLERS)
        return sampler
    from forktune.integrations import optuna

    return optuna.Sampler(instantiate(table))


def _sampler_table(given: object) -> dict[str, Any]:
    """Return a study file's table, or the config of a sampler that only Optuna has."""
    table = given if isinstance(given, dict) else {"type": given}
    target = str(table.get("_target_", ""))
    if "constraints_func" in table:
        raise InvalidArgumentError(
            "hydra.sweeper.sampler.constraints_func is not supported. In the task, call "
            "forktune.current_trial().set_constraint(name, value)."
        )
    if "type" in table:
        return {key: value for key, value in table.items() if key != "_target_"}
    name = target.rpartition(".")[2] or "TPESampler"
    if name not in _BUILT_IN or not (target.startswith("optuna.") or not target):
        return table
    kind, startup = _BUILT_IN[name], table.get("n_startup_trials")
    if kind in ("tpe", "gp") and isinstance(startup, int):
        return {"type": kind, "startup_trials": max(startup, 1)}
    return {"type": kind}


def _set(table: Any) -> Any:
    """Return a mapping without the keys that are null, as a config cannot leave those out."""
    return {k: v for k, v in table.items() if v is not None} if isinstance(table, dict) else table
