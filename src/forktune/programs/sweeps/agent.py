"""A sweep's program as an objective, with the arguments and `wandb.config` of W&B's agent."""

import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.space import Space
from forktune.programs.objective import Subprocess
from forktune.trial import Trial, attempt_of

DEFAULT_COMMAND = ("${env}", "${interpreter}", "${program}", "${args}")

# As the file in `startup` prints it.
_METRIC = r"^The sweep's metric is (?P<value>\S+)(?: at step (?P<step>\d+))?$"
_STARTUP = Path(__file__).with_name("startup")
_OURS = re.compile(r"\{(checkpoint|checkpoint_dir|horizon|trial|replicate)[}?]")

# Each makes its arguments from the config, and from the path of that as JSON.
_MACROS: dict[str, Callable[[dict[str, Any], Path], list[str]]] = {
    "args": lambda config, _: [f"--{k}={v}" for k, v in config.items()],
    "args_no_hyphens": lambda config, _: [f"{k}={v}" for k, v in config.items()],
    "args_append_hydra": lambda config, _: [f"+{k}={v}" for k, v in config.items()],
    "args_override_hydra": lambda config, _: [f"++{k}={v}" for k, v in config.items()],
    "args_no_equals": lambda config, _: [a for k, v in config.items() for a in (f"--{k}", str(v))],
    "args_no_boolean_flags": lambda config, _: [
        f"--{k}" if v is True else f"--{k}={v}" for k, v in config.items() if v is not False
    ],
    "args_json": lambda config, _: [json.dumps(config)],
    "args_json_file": lambda _, path: [str(path)],
}


class SweepProgram(Subprocess):
    """`paths` has each parameter's place in the nested config."""

    def __init__(
        self,
        sweep: Mapping[str, Any],
        space: Mapping[str, Space],
        paths: Mapping[str, tuple[str, ...]],
        folder: Path,
        **options: Any,
    ) -> None:
        self._sweep, self._paths = sweep, paths
        given = sweep.get("command", DEFAULT_COMMAND)
        if not isinstance(given, list | tuple):
            raise checks.refuse("command", "a list of arguments", given)
        command = [_template(str(argument), sweep.get("program")) for argument in given]
        cwd = _folder_of(command, folder)
        super().__init__(command, space, metric=_METRIC, cwd=cwd, **options)
        self._silence = f"it never logged {sweep['metric']['name']!r} with wandb.log"

    def definition(self) -> list[object]:
        return [*super().definition(), self._sweep["metric"]["name"]]

    def _launch(
        self, trial: Trial, command: Sequence[str], params: Mapping[str, Any], folder: Path
    ) -> tuple[list[str], dict[str, str]]:
        import yaml

        config: dict[str, Any] = {}
        for name, (*groups, last) in sorted(self._paths.items(), key=lambda item: item[1]):
            group = config
            for each in groups:
                group = group.setdefault(each, {})
            group[last] = params[name]
        as_json, as_yaml = folder / "config.json", folder / "config.yaml"
        as_json.write_text(text := json.dumps(config))
        as_yaml.write_text(yaml.safe_dump({k: {"value": v} for k, v in json.loads(text).items()}))
        made = {f"<{name}>": macro for name, macro in _MACROS.items()}
        parts = (made[each](config, as_json) if each in made else [each] for each in command)
        return [argument for part in parts for argument in part], self._variables(trial, as_yaml)

    def _variables(self, trial: Trial, config: Path) -> dict[str, str]:
        start, is_online = attempt_of(trial).assignment, os.environ.get("WANDB_MODE") == "online"
        path = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
        named = {key: str(self._sweep[key]) for key in self._sweep.keys() & {"project", "entity"}}
        return {
            "PYTHONPATH": os.pathsep.join(path),
            "FORKTUNE_SWEEP_METRIC": self._sweep["metric"]["name"],
            "WANDB_SWEEP_PARAM_PATH": str(config),
            "WANDB_RUN_GROUP": start.study,
            "WANDB_RUN_ID": f"{start.study_uid}-{trial.number}-{trial.replicate}",
            **({"WANDB_RESUME": "allow"} if is_online else {"WANDB_MODE": "offline"}),
            **{f"WANDB_{key.upper()}": value for key, value in named.items()},
        }


def _template(argument: str, program: object) -> str:
    """Return an argument of a sweep's command as one of forktune's. A macro becomes `<name>`."""
    argument = re.sub(r"\$\{envvar:(\w+)\}", _variable, argument)
    if macro := re.fullmatch(r"\$\{(\w+)\}", argument):
        # The agent's is the `python` on the path, which is this one wherever this one has W&B.
        interpreter = sys.executable if find_spec("wandb") else "python"
        fixed = {"env": "/usr/bin/env", "interpreter": interpreter, "program": program}
        if macro[1] in _MACROS:
            return f"<{macro[1]}>"
        if macro[1] not in fixed:
            raise InvalidArgumentError(checks.unknown("macro", macro[1], [*fixed, *_MACROS]))
        argument = checks.label(macro[1], fixed[macro[1]])
    return argument if _OURS.search(argument) else re.sub(r"\{([^{}]*)\}", r"{{\1}}", argument)


def _variable(macro: re.Match[str]) -> str:
    if macro[1] not in os.environ:
        raise InvalidArgumentError(f"command needs the environment variable {macro[1]}. Set it.")
    return os.environ[macro[1]]


def _folder_of(command: Sequence[str], beside: Path) -> Path:
    """An agent runs where it is started, and a sweep file is often kept in a folder below that."""
    for script in (each for each in command if re.fullmatch(r"[^-<{][^=\s]*\.(py|sh)", each)):
        for folder in (Path.cwd(), beside):
            if (folder / script).is_file():
                return folder
        raise InvalidArgumentError(f"There is no {script} here, or beside the sweep file.")
    return Path.cwd()
