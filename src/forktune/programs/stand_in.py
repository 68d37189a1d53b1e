"""The attempt of a program that calls `current_trial`, and was run by hand."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from forktune.checkpoints.scratch import NoStore
from forktune.core import checks
from forktune.core.decisions import CONTINUE, AnyDecision
from forktune.core.records import AttemptId
from forktune.core.requests import Assignment, Report, Request, Suggest
from forktune.core.seeds import replicate_seed
from forktune.core.sizes import Size, checked_size
from forktune.core.wording import printable, show
from forktune.diagnostics.codes import Code
from forktune.running.launchers import place_by_launcher, place_in_group
from forktune.trial import RunningAttempt

_HORIZON_VARIABLE, _HORIZON = "FORKTUNE_HORIZON", "10"
_SIZE_PREFIX = "FORKTUNE_SIZE_"


class _NoStudy:
    def send(self, request: Request) -> Any:
        if not isinstance(request, Suggest):
            return None
        if (space := request.space).has_default:
            return space.default
        value = space.from_unit(0.5)
        self.warn("no-study", f"{request.name} has no default=, so it is {show(value)}.")
        return value

    def warn(self, code: Code, message: str) -> None:
        if _rank() == 0:
            print(printable(f"No study: {message}"), file=sys.stderr)


def _rank() -> int:
    return (place_in_group() or place_by_launcher()).rank


def _size_from_environment() -> Size:
    given = {name: text for name, text in os.environ.items() if name.startswith(_SIZE_PREFIX)}
    size = {
        name.removeprefix(_SIZE_PREFIX).lower(): checks.number_or_text(text)
        for name, text in given.items()
    }
    return checked_size(f"{_SIZE_PREFIX}*", size) if size else {}


class StandInAttempt(RunningAttempt):
    def __init__(self) -> None:
        given = os.environ.get(_HORIZON_VARIABLE) or _HORIZON
        horizon = checks.whole(
            _HORIZON_VARIABLE, int(given) if given.isdecimal() else given, minimum=1
        )
        assignment = Assignment(
            attempt=AttemptId(0, 0, 0),
            number=0,
            params={},
            undeclared=frozenset(),
            start_step=0,
            checkpoint=None,
            parent_checkpoint=None,
            restart_mode=None,
            seed=replicate_seed(0, 0),
            horizon=horizon,
            directions=("minimize",),
            size=_size_from_environment(),
        )
        super().__init__(assignment, _NoStudy(), NoStore("", Path(), Path()), asked=False)
        self.link.warn(
            "no-study",
            f"parameters take their defaults, nothing is saved, and the horizon is {horizon} "
            f"({_HORIZON_VARIABLE} sets it).",
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    @property
    def comes_from_a_script(self) -> bool:
        return True

    @property
    def rank(self) -> int:
        return _rank()

    def checked_values(self, value: object) -> tuple[float, ...]:
        is_several = isinstance(value, Sized) and getattr(value, "shape", None) != ()
        return checks.objective_values(value, len(value) if is_several else 1)  # type: ignore[arg-type]

    def report(self, request: Report, state: object) -> AnyDecision:
        return CONTINUE

    def leave(self) -> NoReturn:
        raise SystemExit(0)

    @contextmanager
    def new_checkpoint_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="forktune-") as folder:
            yield Path(folder)
