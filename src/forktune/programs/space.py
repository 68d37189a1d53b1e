"""A program's space, in which a parameter may exist only for some values of others."""

from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.compound import as_given
from forktune.core.errors import InvalidArgumentError
from forktune.core.space import Space, checked_spaces
from forktune.trial import RunningAttempt


class ConditionalSpace(Mapping[str, Space]):
    """`conditions` gives, for a parameter, the value or list of values that others must have."""

    def __init__(self, spaces: object, conditions: Mapping[str, Any] | None = None) -> None:
        self._spaces = checked_spaces(spaces)
        self._needs = {name: self._checked(name, when) for name, when in (conditions or {}).items()}
        try:
            TopologicalSorter(self._needs).prepare()
        except CycleError as error:
            circle = ", ".join(map(repr, dict.fromkeys(error.args[1])))
            raise InvalidArgumentError(f"The `when` of {circle} goes in a circle.") from None

    def __getitem__(self, name: str) -> Space:
        return self._spaces[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spaces)

    def __len__(self) -> int:
        return len(self._spaces)

    def draw(self, suggest: Callable[[str, Space], Scalar]) -> frozenset[str]:
        """Suggest each parameter whose conditions hold, and return the names of the others."""
        drawn: dict[str, Scalar] = {}
        absent: set[str] = set()

        def is_drawn(name: str) -> bool:
            if name not in drawn and name not in absent:
                needs = self._needs.get(name, {}).items()
                if all(is_drawn(other) and drawn[other] in wanted for other, wanted in needs):
                    drawn[name] = suggest(name, self[name])
                else:
                    absent.add(name)
            return name in drawn

        return frozenset(name for name in self if not is_drawn(name))

    def _checked(self, name: str, when: object) -> dict[str, list[Scalar]]:
        where = f"space.{name}.when"
        if not isinstance(when, dict) or not when:
            raise checks.refuse(where, 'a table, such as { optimizer = "sgd" }', when)
        for other in when.keys() - self._spaces.keys():
            raise InvalidArgumentError(checks.unknown(f"parameter in {where}", other, self._spaces))
        try:
            return {other: _admitted(self[other], wanted) for other, wanted in when.items()}
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{where}: {error}") from None


def _admitted(space: Space, wanted: object) -> list[Scalar]:
    try:
        return [space.admit(wanted)]
    except InvalidArgumentError:
        if not isinstance(wanted, list) or not wanted:
            raise
        return list(map(space.admit, wanted))


def parameters_for(attempt: RunningAttempt, space: ConditionalSpace) -> dict[str, Any]:
    """Suggest the space, and return the trial's parameters less those that do not apply to it."""
    absent = space.draw(attempt.suggest)
    attempt.has_read.add("params")
    return {name: as_given(value) for name, value in attempt.params.items() if name not in absent}
