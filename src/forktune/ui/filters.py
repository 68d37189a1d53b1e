"""The grammar of `show --where`. The report's `filter.js` reads the same, and one test holds both.

    lr < 0.01 and (act = "leaky relu" or not act in [relu, tanh]), 0.1 < dropout <= 0.3 width=8..64

Tests side by side, or with commas between, must all hold. A word that is no test is searched for.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from forktune.core.errors import InvalidArgumentError
from forktune.core.states import TrialState
from forktune.core.wording import show

Cell: TypeAlias = float | str
# By column, such as "trial.value" or "params.lr". Searches also read the key `TEXT`.
Row: TypeAlias = Mapping[str, Cell]
Test: TypeAlias = Callable[[Row], bool]
TEXT = ""

_END = r"""(?![^\s<>=!(),\[\]&|])"""
_AND, _OR, _NOT = rf"&&?|and{_END}", rf"\|\|?|or{_END}", rf"not{_END}|!(?!=)"
_SIGN = r"<=|>=|!=|==?|<|>"
_QUOTED = r""""([^"]*)"|'([^']*)'"""
_ITEM = r"""[^\s<>=!(),\[\]&|"']+"""
_WORD = rf"(?:{_ITEM}|(?<=\d),(?=\d))+"
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf)|nan"
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_PLAIN = str.maketrans("“”‘’−", "\"\"''-") | {ord("≤"): "<=", ord("≥"): ">=", ord("≠"): "!="}  # noqa: RUF001
_STATES = {*map(str, TrialState), "discarded"}
_MOST_LISTED = 8


def parse(text: str, names: Mapping[str, Sequence[str]], rows: Sequence[Row]) -> Test:
    """Return the test that `text` spells. `names` has the other names of each column."""
    parser = _Parser(text.translate(_PLAIN), names, rows)
    test = parser.either() if text.strip() else lambda _: True
    if rest := parser.rest:
        raise InvalidArgumentError(f"Cannot read {rest}")
    return test


def column_named(name: str, names: Mapping[str, Sequence[str]]) -> str:
    """Return the column that a name stands for, in any letter case unless that is ambiguous."""
    for fold in (str, str.lower):
        found = [key for key in names if fold(name) in map(fold, (key, *names[key]))]
        if len(found) > 1:
            raise InvalidArgumentError(f"{name} could be {' or '.join(found)}. Write one of those.")
        if found:
            return found[0]
    known = ", ".join(each[0] for each in names.values())
    raise InvalidArgumentError(f"There is no column {name}. The columns are {known}.")


class _Parser:
    def __init__(self, text: str, names: Mapping[str, Sequence[str]], rows: Sequence[Row]) -> None:
        self._text, self._at, self._names, self._rows = text, 0, names, rows

    @property
    def rest(self) -> str:
        return self._text[self._at :].strip()

    def either(self) -> Test:
        tests = [self._both()]
        while self._take(_OR):
            tests.append(self._both())
        return lambda row: any(test(row) for test in tests)

    def _both(self) -> Test:
        tests = [self._single()]
        while self.rest and not re.match(rf"\)|{_OR}", self.rest, re.IGNORECASE):
            after_comma = bool(self._take(","))
            self._take(_AND)
            tests.append(self._single(after_comma=after_comma))
        return lambda row: all(test(row) for test in tests)

    def _single(self, *, after_comma: bool = False) -> Test:
        if self._take(_NOT):
            return _negated(self._single())
        if self._take(r"\("):
            test = self.either()
            self._require(r"\)", "A ( is not closed.")
            return test
        if name := self._one_of([n for key, each in self._names.items() for n in (key, *each)]):
            return self._about(column_named(name, self._names), name)
        word = self._word(_WORD)
        if sign := self._take(_SIGN):
            return self._between(word, sign[0])
        if after_comma:
            raise InvalidArgumentError(f"For one of several values, write NAME in [..., {word}].")
        return lambda row: word.lower() in "\n".join(map(show, row.values())).lower()

    def _about(self, column: str, name: str) -> Test:
        if sign := self._take(_SIGN):
            return self._comparison(column, sign[0], self._operand(column, _WORD))
        if among := self._take(rf"(not\s+)?in{_END}"):
            self._require(r"[\[(]", f"After in comes a list, such as {name} in [1, 2].")
            tests = [self._comparison(column, "=", self._operand(column, _ITEM))]
            while self._take(","):
                tests.append(self._comparison(column, "=", self._operand(column, _ITEM)))
            self._require(r"[\])]", "A list is not closed.")
            return lambda row: any(test(row) for test in tests) != bool(among[1])
        if (texts := self._texts(column)) and texts <= {"True", "False"}:
            return lambda row: row.get(column) == "True"
        raise InvalidArgumentError(f"{name} needs a comparison, such as {name} = 1 or {name} < 1.")

    def _between(self, low: str, sign: str) -> Test:
        """Read on from `0.1 <`, to the end of `0.1 < lr` or of `0.1 < lr < 0.2`."""
        if _number(low) is None:
            column_named(low, self._names)
        name = self._one_of([n for key, each in self._names.items() for n in (key, *each)])
        column = column_named(name or self._word(_WORD), self._names)
        first = self._comparison(column, sign.translate(str.maketrans("<>", "><")), low)
        if not (again := self._take(_SIGN)):
            return first
        second = self._comparison(column, again[0], self._operand(column, _WORD))
        return lambda row: first(row) and second(row)

    def _comparison(self, column: str, sign: str, operand: str) -> Test:
        if sign == "!=":
            return _negated(self._comparison(column, "=", operand))
        if order := _ORDERS.get(sign):
            if (bound := _number(operand)) is None:
                raise InvalidArgumentError(f"{operand} is not a number.")
            if not self._has_numbers(column) and self._texts(column):
                raise InvalidArgumentError(f"{column} holds no numbers, so it takes = or !=.")
            return lambda row: isinstance(x := row.get(column), int | float) and order(x, bound)
        texts = self._texts(column)
        wanted = texts & {operand} or {each for each in texts if each.lower() == operand.lower()}
        low, dots, high = operand.partition("..")
        if dots and not wanted:
            ends = self._comparison(column, ">=", low), self._comparison(column, "<=", high)
            return lambda row: all(test(row) for test in ends)
        number = _number(operand)
        texts |= _STATES if column == "trial.state" else set()
        is_known = wanted or operand.lower() in texts
        if not is_known and (number is None or (texts and not self._has_numbers(column))):
            listed = ", ".join(sorted(texts)[:_MOST_LISTED])
            fault = f"No trial has {operand} there. The values are {listed}."
            raise InvalidArgumentError(fault if texts else f"{operand} is not a number.")
        return lambda row: (cell := row.get(column)) in wanted or _is_about(cell, number)

    def _operand(self, column: str, pattern: str) -> str:
        with_spaces = [each for each in self._texts(column) if not re.fullmatch(_ITEM, each)]
        return self._one_of(with_spaces) or self._word(pattern)

    def _word(self, pattern: str) -> str:
        if quoted := self._take(_QUOTED):
            return quoted[1] or quoted[2] or ""
        fault = f"Cannot read {self.rest}" if self.rest else "It ends too soon."
        return self._require(pattern, fault)

    def _one_of(self, texts: Sequence[str]) -> str | None:
        """Take the longest of `texts` that comes next, so that one with spaces needs no quotes."""
        for text in sorted(filter(None, texts), key=len, reverse=True):
            if found := self._take(rf"{re.escape(text)}{_END}"):
                return found[0]
        return None

    def _texts(self, column: str) -> set[str]:
        return {cell for row in self._rows if isinstance(cell := row.get(column), str)}

    def _has_numbers(self, column: str) -> bool:
        return any(_is_number(row.get(column)) for row in self._rows)

    def _require(self, pattern: str, fault: str) -> str:
        if not (found := self._take(pattern)):
            raise InvalidArgumentError(fault)
        return found[0]

    def _take(self, pattern: str) -> re.Match[str] | None:
        start = len(self._text) - len(self._text[self._at :].lstrip())
        if found := re.compile(pattern, re.IGNORECASE).match(self._text, start):
            self._at = found.end()
        return found


def _negated(test: Test) -> Test:
    return lambda row: not test(row)


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(_NUMBER, text, re.IGNORECASE) else None


def _is_number(cell: object) -> bool:
    return isinstance(cell, int | float)


def _is_about(cell: Cell | None, number: float | None) -> bool:
    """Whether it is that number, or is shown as that number in a table."""
    if not isinstance(cell, int | float) or number is None:
        return False
    if cell == number or not math.isfinite(cell) or cell == int(cell):
        return cell == number or (cell != cell and number != number)
    return any(float(f"{cell:.{digits}g}") == number for digits in (4, 6))
