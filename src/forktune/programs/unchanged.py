"""A script that knows nothing of forktune: it prints its scores, and may save and resume itself."""

import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.programs.pairing import Pace
from forktune.programs.protocol import Message, compile_metric, match_metric
from forktune.programs.saved_files import hand_back
from forktune.programs.template import names_in, render

_RESUME = '"{checkpoint?--resume={checkpoint}}"'


class UnchangedScript:
    def __init__(
        self, command: Sequence[str], metric: str, checkpoint: str | None, first_step: int
    ) -> None:
        self.metric = compile_metric(metric)
        self.checkpoint = None if checkpoint is None else checks.label("checkpoint", checkpoint)
        self.first_step = checks.whole("first_step", first_step, minimum=0)
        self.pace = Pace()
        if self.first_step > 1:
            raise checks.refuse("first_step", "0 or 1", first_step)
        if (checkpoint or not first_step) and "step" not in self.metric.groupindex:
            raise InvalidArgumentError(r"metric needs a group for the step, such as (?P<step>\d+).")
        self._is_told_the_path = "checkpoint" in names_in(command)
        if not self.checkpoint or self._is_told_the_path:
            return
        is_told_to_resume = any(argument.startswith("{checkpoint?") for argument in command)
        has_one_path = not glob.has_magic(self.checkpoint) and "step" not in self._names
        if not (has_one_path and (is_told_to_resume or self._names & {"trial", "checkpoint_dir"})):
            raise InvalidArgumentError(
                f"command never gives the script its checkpoint. Add an argument such as {_RESUME}."
            )

    @property
    def _names(self) -> set[str]:
        return names_in([self.checkpoint or ""])

    def check_sharing(self, workers: int, replicates: int) -> None:
        """Refuse to have two trials write one file at once."""
        needed = {"trial", "replicate"} if replicates > 1 else {"trial"}
        is_own = "checkpoint_dir" in self._names or needed <= self._names
        if self.checkpoint and workers > 1 and not is_own:
            raise InvalidArgumentError(
                f"With several workers, trials would overwrite each other's {self.checkpoint}. "
                "Have the script save into {checkpoint_dir}, in both command and checkpoint, or "
                "use workers = 1."
            )

    def read(self, line: str) -> Message | None:
        return match_metric(self.metric, line)

    def step_of(self, printed: int) -> int:
        """Return how many steps are done, when the script prints this number."""
        return printed + 1 - self.first_step

    def start_from(self, kept: str, values: Mapping[str, Any], cwd: Path) -> str:
        """Put a kept checkpoint where the script will read it, and return that path."""
        if self._is_told_the_path:
            return str(hand_back(kept, Path(values["checkpoint_dir"], "start"), is_folder=True))
        own_path = cwd / render([self.checkpoint or ""], values)[0]
        return str(hand_back(kept, own_path, is_folder=False))

    def in_its_terms(self, error: InvalidArgumentError) -> str:
        """Return a refusal of its report, with a remedy that a study file can give."""
        cause = re.split(r"(?<=\.) ", str(error))[0]
        if self.checkpoint:
            return f"{cause} Check that metric finds one line a step, and that command resumes it."
        return f"{cause} Check that metric finds one line for each step."
