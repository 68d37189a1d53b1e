"""Passing what a program prints on to its trial."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.programs.pairing import Pairing
from forktune.programs.process import ProgramProcess
from forktune.programs.protocol import MARKER, Message, malformed, parse_report
from forktune.programs.saved_files import Changed, SavedFiles, Version
from forktune.programs.supervisor import Supervisor
from forktune.programs.unchanged import UnchangedScript
from forktune.programs.workspace import Workspace
from forktune.trial import Files, Trial, attempt_of


class Follower:
    """Each method reads until the program exits or must stop."""

    def __init__(
        self, process: ProgramProcess, trial: Trial, workspace: Workspace, supervisor: Supervisor
    ) -> None:
        self._process, self._trial, self._attempt = process, trial, attempt_of(trial)
        self._workspace, self._supervisor = workspace, supervisor
        # The program's final value, if it has given one.
        self.final: tuple[float, ...] | None = None

    def read_reports(self) -> None:
        # A shell's trace repeats each report on stderr, so only one that is there alone is lost.
        steps: dict[str, set[int | None]] = {"stdout": set(), "stderr": set()}
        for stream, line in self._process.lines(self._goes_on, self._supervisor.outlives_launcher):
            if stream == "stderr":
                with suppress(InvalidArgumentError):
                    steps[stream].update(each.step for each in [parse_report(line.text)] if each)
            elif message := parse_report(line.text):
                steps[stream].add(message.step)
                try:
                    self._pass_on(message)
                except InvalidArgumentError as error:
                    own = "the steps after FORKTUNE_START_STEP"
                    raise malformed(line.text, str(error).replace("trial.steps()", own)) from None
                if message.wait:
                    self._process.answer("stop" if self._attempt.stopped else "continue")
                if self._attempt.stopped:
                    return self._process.let_exit() if message.wait else None
        self._finish()
        if steps["stdout"] and steps["stderr"] - steps["stdout"]:
            self._attempt.link.warn(
                "reports-on-stderr",
                f"Trial {self._trial.number} printed {MARKER} lines to stderr, and only those on "
                "stdout are read. Print all of its reports there.",
            )
        return None

    def read_metric(self, script: UnchangedScript, files: SavedFiles | None) -> None:
        def pass_on(message: Message, saved: Version | None) -> bool:
            step = None if message.step is None else script.step_of(message.step)
            try:
                with suppress(Changed):
                    self._pass_on(message._replace(step=step), saved and Files(saved.copy_to))
                    return not self._attempt.stopped
                return pass_on(message, None)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(script.in_its_terms(error)) from None

        process, folder = self._process, self._workspace.folder
        pairing = files and Pairing(process, files, script.pace, pass_on, folder)

        def goes_on() -> bool:
            if pairing:
                pairing.look()
            return self._goes_on()

        for _, line in process.lines(goes_on):
            if line.redrawn or not (message := script.read(line.text)):
                continue
            if pairing and message.step is not None:
                pairing.hear(message)
            elif not pass_on(message, None):
                return
        if pairing and not self._attempt.stopped:
            pairing.close(cleanly=process.has_succeeded)
        self._supervisor.check()

    def _goes_on(self) -> bool:
        self._supervisor.check()
        return not self._attempt.stopped

    def _finish(self) -> None:
        if not self._goes_on():
            self._process.let_exit()

    def _pass_on(self, message: Message, state: Files | None = None) -> None:
        trial, constraints = self._trial, message.constraints or {}
        if message.checkpoint:
            self._workspace.record(message.checkpoint)
        if message.step is not None:
            self._attempt.begin_step(message.step)
        for name, value in constraints.items():
            trial.set_constraint(name, value)
        if message.step is None:
            self.final = checks.objective_values(message.value, len(trial.directions))
        else:
            others: Mapping[str, Any] = {"metrics": message.metrics, "cost": message.cost}
            trial.report(message.value, message.step, state=state, unwind=False, **others)
