"""`Subprocess`: a program as an objective."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.decisions import ShrinkPerturb
from forktune.core.errors import InvalidArgumentError, ProgramError
from forktune.core.space import Space, checked_spaces
from forktune.programs.protocol import (
    MARKER,
    Line,
    Message,
    compile_metric,
    malformed,
    match_metric,
    parse_report,
)
from forktune.programs.template import render
from forktune.programs.workspace import Workspace
from forktune.storage import absolute_path
from forktune.trial import Trial, attempt_of
from forktune.workers.objective import ExternalObjective

if TYPE_CHECKING:
    from forktune.programs.process import ProgramProcess
    from forktune.programs.supervisor import Supervisor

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
    anyway. A Python program can call `current_trial()` instead, and then needs no `space`. It runs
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
    ) -> None:
        if not isinstance(command, list | tuple) or not command:
            wanted = 'a list of arguments, such as ["python", "train.py"], as no shell reads it'
            raise checks.refuse("command", wanted, command)
        self._command = [_argument(argument) for argument in command]
        self._space = checked_spaces({} if space is None else space)
        self._metric = None if metric is None else compile_metric(metric)
        self.folder = absolute_path("cwd", cwd)
        self.grace = checks.finite("grace", grace, minimum=0)
        if not self.folder.is_dir():
            raise checks.refuse("cwd", "a folder that exists", str(self.folder))
        samples = {name: each.from_unit(0.5) for name, each in self._space.items()}
        render(self._command, dict.fromkeys(_FACTS) | samples)

    def definition(self) -> list[object]:
        """Return the command, the metric, and the text of the scripts that the command names."""
        scripts = (_script_text(self.folder / argument) for argument in self._command)
        # The program itself is often a path that differs between machines.
        arguments = [Path(self._command[0]).name, *self._command[1:]]
        return [arguments, self._metric and self._metric.pattern, *scripts]

    def __call__(self, trial: Trial) -> Any:
        # Here, since most users of forktune never need what these import.
        from forktune.programs.process import ProgramProcess
        from forktune.programs.supervisor import Supervisor
        from forktune.workers.process_tree import fate

        attempt = attempt_of(trial)
        params = attempt.suggest_all(self._space)
        workspace = Workspace(attempt, self.folder)
        facts = describe_start(trial) | {"checkpoint_dir": str(workspace.folder)}
        command = render(self._command, facts | params)
        supervisor = Supervisor(attempt, self.grace)
        with workspace.log.open("wb", buffering=0) as log, supervisor.listening() as variables:
            try:
                process = ProgramProcess(
                    command,
                    _environment(facts, params) | variables,
                    self.folder,
                    log,
                    grace=self.grace,
                    answers=self._metric is None,
                )
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or error
                raise ProgramError(
                    f"Cannot start {command[0]!r} in {self.folder}: {cause}."
                ) from None
            fault, value = None, None
            try:
                supervisor.serve_through(process.selector)
                value = self._follow(process, trial, workspace, supervisor)
            except InvalidArgumentError as error:
                fault = str(error)
            finally:
                status = process.end()
        if not (fault or attempt.stopped):
            if status:
                fault = f"The program {fate(status)}."
            elif value is None and not (attempt.has_reported or trial.start_step):
                wanted = (
                    "no line matched metric" if self._metric else f"it printed no {MARKER} line"
                )
                fault = f"The program exited with status 0 but gave no result: {wanted}."
        if fault:
            workspace.blame_a_full_disk()
            raise ProgramError(
                "\n".join(filter(None, [fault, process.tail(), f"Log: {workspace.log}"]))
            )
        if supervisor.finish and not attempt.stopped:
            attempt.saver.adopt(supervisor.finish.checkpoint)
        return value

    def _follow(
        self,
        process: "ProgramProcess",
        trial: Trial,
        workspace: Workspace,
        supervisor: "Supervisor",
    ) -> Any:
        """Pass on its reports until it exits or must stop, and return its final value, if any."""
        final, attempt = None, attempt_of(trial)
        # A shell's trace repeats each report on stderr, so only one that is there alone is lost.
        steps: dict[str, set[int | None]] = {"stdout": set(), "stderr": set()}

        def goes_on() -> bool:
            supervisor.check()
            return not attempt.stopped

        for stream, line in process.lines(goes_on):
            if (message := self._read(stream, line)) is None:
                continue
            if not self._metric:
                steps[stream].add(message.step)
                if stream == "stderr":
                    continue
            try:
                if message.checkpoint:
                    workspace.record(message.checkpoint)
                for name, value in (message.constraints or {}).items():
                    trial.set_constraint(name, value)
                if message.step is None:
                    final = checks.objective_values(message.value, len(trial.directions))
                else:
                    trial.report(
                        message.value,
                        message.step,
                        metrics=message.metrics,
                        cost=message.cost,
                        unwind=False,
                    )
            except InvalidArgumentError as error:
                hint = str(error).replace("trial.steps()", "the steps after FORKTUNE_START_STEP")
                raise malformed(line.text, hint) from None
            if message.wait:
                process.answer("stop" if attempt.stopped else "continue")
            if attempt.stopped:
                if message.wait:
                    process.let_exit()
                return final
        supervisor.check()
        if attempt.stopped:
            process.let_exit()
        if steps["stdout"] and steps["stderr"] - steps["stdout"]:
            attempt.link.warn(
                "stderr",
                f"Trial {trial.number} printed {MARKER} lines to stderr, and only those on stdout "
                "are read. Print all of its reports there.",
            )
        return final

    def _read(self, stream: str, line: Line) -> Message | None:
        if self._metric:
            return None if line.redrawn else match_metric(self._metric, line.text)
        with suppress(InvalidArgumentError) if stream == "stderr" else nullcontext():
            return parse_report(line.text)
        return None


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
    }


def _environment(facts: Mapping[str, Scalar], params: Mapping[str, Scalar]) -> dict[str, str]:
    # Python holds back what it prints to a pipe, unless told not to.
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "FORKTUNE_PARAMS": json.dumps(params)}
    for name, value in facts.items():
        environment.pop(f"FORKTUNE_{name.upper()}", None)
        if value is not None:
            environment[f"FORKTUNE_{name.upper()}"] = str(value)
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
