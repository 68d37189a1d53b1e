"""`Subprocess`: a program as an objective."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.compound import as_given
from forktune.core.decisions import ShrinkPerturb
from forktune.core.errors import InvalidArgumentError, ProgramError
from forktune.core.space import Space
from forktune.programs.protocol import (
    MARKER,
)
from forktune.programs.saved_files import SavedFiles
from forktune.programs.space import ConditionalSpace, parameters_for
from forktune.programs.template import render
from forktune.programs.unchanged import UnchangedScript
from forktune.programs.workspace import Workspace
from forktune.running.launchers import for_a_program, names_a_launcher
from forktune.running.objective import ExternalObjective
from forktune.storage import absolute_path
from forktune.trial import Trial, Unwind, attempt_of
from forktune.trial.attempt import AttemptLost

DEFAULT_GRACE = 3.0

_SCRIPTS = frozenset({".py", ".sh", ".r", ".jl", ".js", ".lua", ".m", ".pl", ".rb", ".awk"})
_LARGEST_SCRIPT_BYTES = 2**20

# What a program is told besides its parameters: as {name}, and as FORKTUNE_NAME.
_FACTS = (
    "trial",
    "seed",
    "start_step",
    "horizon",
    "replicate",
    "checkpoint",
    "checkpoint_dir",
    "restart_mode",
    "shrink",
    "noise",
)


class Subprocess(ExternalObjective):
    """Runs `command` for each trial, with `{name}` in its arguments filled in from `space`.

    The program prints `forktune: {"step": 3, "value": 0.91}` lines; or `metric` is a regular
    expression, with the groups `value` and optionally `step`, that finds them in what it prints
    anyway. Such a script pauses and forks if `checkpoint` names the file or folder that it saves,
    and `first_step` is 0 if it counts from there.

    A Python program can call `current_trial()` instead, and then needs no `space`. It runs
    in `cwd`. To stop it, all its processes get SIGTERM, and after `grace` seconds
    SIGKILL.

    >>> import forktune as ft
    >>> program = ft.Subprocess(["echo", "{x}"], {"x": ft.Int(3, 3)}, metric="(?P<value>.+)")
    >>> ft.Study("echo", storage=":memory:").run(program, trials=1, progress=False).best.value
    3.0
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        space: Mapping[str, Space] | None = None,
        *,
        metric: str | None = None,
        cwd: str | os.PathLike[str] = ".",
        grace: float = DEFAULT_GRACE,
        checkpoint: str | None = None,
        first_step: int = 1,
    ) -> None:
        if not isinstance(command, list | tuple) or not command:
            wanted = 'a list of arguments, such as ["python", "train.py"], as no shell reads it'
            raise checks.refuse("command", wanted, command)
        self._command = [_argument(argument) for argument in command]
        space = {} if space is None else space
        self._space = space if isinstance(space, ConditionalSpace) else ConditionalSpace(space)
        self._script = None
        if metric is not None:
            self._script = UnchangedScript(self._command, metric, checkpoint, first_step)
        elif checkpoint is not None or first_step != 1:
            raise InvalidArgumentError("checkpoint and first_step go with metric. Add that.")
        self.is_unchanged = metric is not None
        self._silence = "no line matched metric" if metric else f"it printed no {MARKER} line"
        self.folder = absolute_path("cwd", cwd)
        self.grace = checks.finite("grace", grace, minimum=0)
        if not self.folder.is_dir():
            raise checks.refuse("cwd", "a folder that exists", str(self.folder))
        samples = {name: as_given(each.from_unit(0.5)) for name, each in self._space.items()}
        # Whether the study has these is known only once there is a trial.
        later = re.findall(r"\{(size\.[\w./-]+|cooldown\b)", f"{self._command} {checkpoint}")
        render(self._command, dict.fromkeys([*_FACTS, *later]) | samples)
        render([checkpoint or ""], dict.fromkeys([*_FACTS, *later, "step"]) | samples)

    def check_sharing(self, workers: int, replicates: int) -> None:
        if self._script:
            self._script.check_sharing(workers, replicates)

    def definition(self) -> list[object]:
        """Return the command, the metric, and the text of the scripts that the command names."""
        scripts = (_script_text(self.folder / argument) for argument in self._command)
        # The program itself is often a path that differs between machines.
        arguments = [Path(self._command[0]).name, *self._command[1:]]
        return [arguments, self._script and self._script.metric.pattern, *scripts]

    def __call__(self, trial: Trial) -> Any:
        # Here, since most users of forktune never need what these import.
        from forktune.programs.entrances import Entrances
        from forktune.programs.following import Follower
        from forktune.programs.process import ProgramProcess
        from forktune.programs.supervisor import Supervisor
        from forktune.running.executors.process_tree import fate

        attempt = attempt_of(trial)
        params = parameters_for(attempt, self._space)
        workspace = Workspace(attempt, self.folder)
        facts = describe_start(trial) | {"checkpoint_dir": str(workspace.folder)}
        absent, script, files = self._space.keys() - params.keys(), self._script, None
        if script and script.checkpoint:
            if kept := trial.checkpoint:
                facts["checkpoint"] = script.start_from(kept, facts | params, self.folder)
            absent |= set() if kept else {"checkpoint"}
            files = SavedFiles(
                script.checkpoint, dict.fromkeys(absent) | facts | params, self.folder
            )
        command = render(self._command, facts | params, absent)
        command, more_variables = self._launch(trial, command, params, workspace.folder)
        supervisor = Supervisor(attempt, self.grace, workspace.folder)
        has_launcher = self._has_launcher()
        environment = for_a_program(_environment(facts, params), has_launcher=has_launcher)
        with (
            workspace.log.open("wb", buffering=0) as log,
            closing(supervisor),
            Entrances(is_local=self.is_unchanged, has_launcher=has_launcher) as entrances,
        ):
            try:
                process = ProgramProcess(
                    command,
                    environment | entrances.variables | more_variables,
                    self.folder,
                    log,
                    grace=self.grace,
                    answers=script is None,
                )
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or error
                raise ProgramError(
                    f"Cannot start {command[0]!r} in {self.folder}: {cause}."
                ) from None
            fault, follower = None, Follower(process, trial, workspace, supervisor)
            try:
                entrances.serve_through(process.selector, supervisor.admit)
                follower.read_metric(script, files) if script else follower.read_reports()
            except InvalidArgumentError as error:
                fault = str(error)
            finally:
                supervisor.roster.close()
                status = process.end()
            supervisor.dismiss_other_machines()
        if not (fault or attempt.stopped):
            if status:
                fault = f"The program {fate(status)}."
            elif follower.final is None and not (attempt.has_reported or trial.start_step):
                fault = f"The program exited with status 0 but gave no result: {self._silence}."
        if cause := supervisor.interruption(has_failed=bool(fault)):
            raise Unwind(AttemptLost(f"{cause} Its log is {workspace.log}."))
        if fault:
            workspace.blame_a_full_disk()
            raise ProgramError(
                "\n".join(filter(None, [fault, process.tail(), f"Log: {workspace.log}"]))
            )
        if supervisor.finish and not attempt.stopped:
            attempt.saver.adopt(supervisor.finish.checkpoint)
        return follower.final

    def _has_launcher(self) -> bool:
        """Whether the command, or a shell script that it names, may use other machines."""
        paths = (self.folder / each for each in self._command if not each.endswith(".py"))
        words = (word for path in paths for word in _script_text(path) or ())
        return names_a_launcher([*self._command, *(w.decode(errors="replace") for w in words)])

    def _launch(
        self, trial: Trial, command: Sequence[str], params: Mapping[str, Any], folder: Path
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command as it is run, and any further variables for its environment."""
        return list(command), {}


def describe_start(trial: Trial) -> dict[str, Scalar]:
    """Return where and how an attempt starts, as plain values."""
    mode = trial.restart_mode
    shrinks = mode if isinstance(mode, ShrinkPerturb) else None
    return {
        "trial": trial.number,
        "seed": trial.seed,
        "start_step": trial.start_step,
        "horizon": trial.horizon,
        "replicate": trial.replicate,
        "checkpoint": trial.checkpoint,
        "restart_mode": None if mode is None else "shrink_perturb" if shrinks else "fresh",
        "shrink": shrinks.shrink if shrinks else None,
        "noise": shrinks.noise if shrinks else None,
        **{f"size.{key}": value for key, value in trial.size.items()},
        **({"cooldown": share} if (share := attempt_of(trial).assignment.cooldown) else {}),
    }


def _environment(facts: Mapping[str, Scalar], params: Mapping[str, Scalar]) -> dict[str, str]:
    # Python holds back what it prints to a pipe, unless told not to.
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "FORKTUNE_PARAMS": json.dumps(params)}
    for name, value in facts.items():
        variable = re.sub(r"\W", "_", f"FORKTUNE_{name.upper()}")
        environment.pop(variable, None)
        if value is not None:
            environment[variable] = str(value)
    return environment


def _script_text(path: Path) -> list[bytes] | None:
    """Return the words of a script, and None for anything else, such as a file of data."""
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _LARGEST_SCRIPT_BYTES:
            text = path.read_bytes()
            return text.split() if text[:2] == b"#!" or path.suffix.lower() in _SCRIPTS else None
    return None


def _argument(argument: object) -> str:
    if isinstance(argument, int | float) and not isinstance(argument, bool):
        return str(argument)
    if isinstance(argument, os.PathLike):
        argument = os.fspath(argument)
    return checks.text("Each argument in command", argument)
