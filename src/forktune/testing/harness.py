"""Small studies on made-up curves, for the checks to judge."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

from forktune.core.errors import ForktuneError
from forktune.study import Study


def expect(condition: object, failure: str) -> None:
    """Raise `AssertionError` unless `condition` holds. Unlike `assert`, it survives `python -O`."""
    if not condition:
        raise AssertionError(failure)


def expect_same(first: Study, second: Study, how: str, *, values: bool = True) -> None:
    for one, other in zip_longest(_outline(first, values), _outline(second, values)):
        expect(one == other, f"the study differs {how}: {one}, against {other}")


@contextmanager
def errors_fail() -> Iterator[None]:
    try:
        yield
    except ForktuneError as error:
        raise AssertionError(str(error)) from error


@contextmanager
def reopener(make_settings: Callable[[], dict[str, Any]]) -> Iterator[Callable[[], Study]]:
    """Yield a function that opens one stored study again, with new objects each time."""
    opened: list[Study] = []
    with tempfile.TemporaryDirectory() as folder:

        def reopen() -> Study:
            while opened:
                opened.pop().close()
            opened.append(Study("check", storage=Path(folder, "check.db"), **make_settings()))
            return opened[0]

        try:
            yield reopen
        finally:
            for study in opened:
                study.close()


def _outline(study: Study, values: bool) -> Sequence[str]:
    return [
        f"trial {trial.number} {trial.state} with {trial.params}, parent {trial.parent}, "
        f"reports {trial.reports if values else list(trial.reports)}"
        for trial in study.trials
    ]
