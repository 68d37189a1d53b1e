"""Steering a study by hand: the checks before each request, and counting repeated calls."""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from forktune.core import calls, checks, requests
from forktune.core.requests import Result
from forktune.core.sizes import Size, checked_size
from forktune.driver.driver import Driver


class Steering:
    """One `Study` object's requests. It counts identical calls, so that a rerun repeats none."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._calls: Counter[str] = Counter()

    def enqueue(self, params: object, size: object = None, *, again: object) -> int:
        checked, sized = checks.parameters("params", params), _size(size)
        call = calls.of_enqueue(checked, sized)
        request = requests.Enqueue(checked, _token(), self._repeat(call, again), sized)
        return int(self._make(request, call))

    def fork(self, number: object, params: object, step: object, *, again: object) -> int:
        parent, changes = _number(number), checks.parameters("params", params)
        at = checks.optional_whole("step", step, minimum=0)
        call = calls.of_fork(parent, changes, at)
        request = requests.ForkByHand(parent, changes, at, _token(), self._repeat(call, again))
        return int(self._make(request, call))

    def add_trial(
        self, params: object, value: object, reports: object, size: object = None, *, again: object
    ) -> int:
        objectives = len(self._driver.settings.directions)
        values = None if value is None else checks.objective_values(value, objectives)
        result = Result(
            checks.parameters("params", params),
            values,
            _curve(reports, objectives),
            size=_size(size),
        )
        return self.add([result], again=again)[0]

    def add(self, results: Sequence[Result], *, again: object) -> list[int]:
        """Add all of the results or none, and return their numbers."""
        made, repeats, seen = list(map(calls.of_result, results)), [], Counter[str]()
        for call in made:
            repeat = self._repeat(call, again)
            repeats.append(None if repeat is None else repeat + seen[call])
            seen[call] += 1
        return list(self._make(requests.Add(tuple(results), _token(), tuple(repeats)), *made))

    def stop(self, number: object) -> None:
        request = requests.StopRuns() if number is None else requests.StopTrial(_number(number))
        self._driver.submit(request)

    def resume(self, number: object) -> None:
        self._driver.submit(requests.ResumeTrial(_number(number)))

    def discard(self, numbers: object, reason: object) -> list[int]:
        why = None if reason is None else checks.label("reason", reason)
        return list(self._driver.submit(requests.Discard(_numbers(numbers), why)))

    def restore(self, numbers: object) -> list[int]:
        return list(self._driver.submit(requests.Restore(_numbers(numbers))))

    def _repeat(self, call: str, again: object) -> int | None:
        return None if checks.flag("again", again) else self._calls[call]

    def _make(self, request: requests.Request, *made: str) -> Any:
        reply = self._driver.submit(request)
        self._calls.update(made)  # Only now, since a refused call is no call.
        return reply


def _size(given: object) -> Size | None:
    return None if given is None else checked_size("size", given)


def _token() -> str:
    return secrets.token_hex(6)


def _number(given: object) -> int:
    return checks.whole("A trial's number", given, minimum=0)


def _numbers(given: object) -> tuple[int, ...]:
    listed: Any = given.tolist() if hasattr(given, "tolist") else given
    is_many = isinstance(listed, Iterable) and not isinstance(listed, str)
    return tuple(map(_number, listed if is_many else [listed]))


def _curve(reports: object, objectives: int) -> dict[int, tuple[float, ...]]:
    if reports is None:
        return {}
    if not isinstance(reports, Mapping):
        raise checks.refuse("reports", "a dict from steps to values", reports)
    return {
        checks.whole("Each step in reports", step, minimum=0): checks.objective_values(
            value, objectives
        )
        for step, value in reports.items()
    }
