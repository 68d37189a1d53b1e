"""Choosing and ordering a table's rows. The page's `filter.js` has the same grammar.

    lr < 0.01 and (act = "leaky relu" or not act in [relu, tanh]), 0.1 < dropout <= 0.3 width=8..64

Tests side by side, or with commas between, must all hold. A word that is no test is searched for.
"""

import operator
import re
from collections.abc import Collection, Sequence
from typing import NoReturn

from forktune.core import standings
from forktune.core.errors import InvalidArgumentError
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.results.table import Column

STATES = [*map(str, TrialState), "interrupted", "discarded"]
_TOKEN = r""""[^"]*"|'[^']*'|[<>!=]=|(?:[^\s<>=!(),\[\]"'&|≤≥≠]|(?<=\d),(?=\d))+|\S"""
_NUMBER = r"^(?:[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf)|nan)$"
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SIGNS = (*_ORDERS, "=", "==", "!=")
_MOST_WORDS, _MOST_LISTED = 8, 8
# Each bracket, `not` and `or` takes the parser a level deeper.
_MOST_CHARACTERS, _MOST_LEVELS = 10_000, 200


def select(
    view: StudyView, columns: list[Column], where: Sequence[str], states: Sequence[str], sort: str
) -> list[int]:
    """Return the trials that pass every filter and have one of the states, in that column's order.

    That of "value" is the best first. A leading "-" reverses it. Blanks and NaN come last.
    """
    if not view.trials:
        return []
    order = [trial.number for trial in standings.ordered(view)]
    if (name := sort.removeprefix("-")) != "value":
        cells = {row: cell for row, cell in _column(name, columns).shown.items() if cell != "nan"}
        order = sorted(
            cells, key=lambda n: (1, cells[n]) if (x := _number(cells[n])) is None else (0, x)
        )
    tests = (
        "trial.feasible = False" if s == "infeasible" else f"trial.state = {s}" for s in states
    )
    kept = set.intersection(
        *(_Parser(text, columns).rows() for text in (*where, " or ".join(tests)))
    )
    order = order if name == sort else order[::-1]
    return [row for row in dict.fromkeys([*order, *sorted(kept)]) if row in kept]


class _Parser:
    def __init__(self, text: str, columns: Sequence[Column]) -> None:
        self._tokens: list[str] = re.findall(_TOKEN, text)
        levels = sum(token.lower() in ("(", "not", "or") for token in self._tokens)
        if len(text) > _MOST_CHARACTERS or levels > _MOST_LEVELS:
            raise InvalidArgumentError(
                f"A filter can have {_MOST_CHARACTERS:,} characters, and {_MOST_LEVELS} of (, not "
                "and or. For many values, write NAME in [...]."
            )
        self._every, self._columns = set(columns[0].cells), columns
        self._names = {name for each in columns for name in (each.key, *each.names)}

    def rows(self) -> set[int]:
        found = self._either() if self._tokens else self._every
        return self._refuse() if self._tokens else found

    def _either(self) -> set[int]:
        found = self._both()
        return found | self._either() if self._take("or") else found

    def _refuse(self) -> NoReturn:
        rest = " ".join(self._tokens)
        raise InvalidArgumentError(f"Cannot read {rest}" if rest else "It ends too soon.")

    def _both(self) -> set[int]:
        found = self._single()
        while self._tokens and self._tokens[0].lower() not in (")", "or"):
            after_comma = self._take(",")
            self._take("and")
            found = found & self._single(after_comma)
        return found

    def _single(self, after_comma: str | None = None) -> set[int]:
        if self._take("not"):
            return self._every - self._single()
        if self._take("("):
            return self._closed(self._either(), ")")
        word = self._words(self._names)
        if sign := self._take(*_SIGNS):
            if word in self._names or _number(word) is None:
                return self._compared(_column(word, self._columns), sign)
            column = _column(self._words(self._names), self._columns)
            found = self._rows(column, sign.translate(str.maketrans("<>", "><")), word)
            return found & self._compared(column, sign) if (sign := self._take(*_SIGNS)) else found
        if self._take("in"):
            return self._among(_column(word, self._columns))
        if word in self._names:
            if "True" not in _texts(column := _column(word, self._columns)):
                raise InvalidArgumentError(f"{word} needs a comparison, such as {word} = 1.")
            return _passing(column, "=", "True")
        if after_comma:
            raise InvalidArgumentError(f"For one of several values, write NAME in [..., {word}].")
        cells = (pair for each in self._columns for pair in each.shown.items())
        return {
            row for row, cell in cells if isinstance(cell, str) and word.lower() in cell.lower()
        }

    def _compared(self, column: Column, sign: str) -> set[int]:
        return self._rows(column, sign, self._words(_texts(column)))

    def _rows(self, column: Column, sign: str, operand: str) -> set[int]:
        found = _passing(column, sign, operand)
        return self._every - found if sign == "!=" else found

    def _among(self, column: Column) -> set[int]:
        found = set[int]() if self._take("[") else self._refuse()
        while True:
            if self._tokens and self._tokens[0][0] not in "\"'":  # 1,2 came as one token.
                self._tokens[:1] = filter(None, re.split("(,)", self._tokens[0]))
            found |= self._compared(column, "=")
            if not self._take(","):
                return self._closed(found, "]")

    def _closed(self, found: set[int], bracket: str) -> set[int]:
        if not self._take(bracket):
            raise InvalidArgumentError(f"A bracket is not closed with {bracket}.")
        return found

    def _words(self, known: Collection[str]) -> str:
        """Take quoted text, or as many words as spell something `known`, or else one word."""
        if not self._tokens or self._tokens[0] in (*_SIGNS, *"!(),[]\"'&|≤≥≠"):
            self._refuse()
        size = next(
            (n for n in range(_MOST_WORDS, 1, -1) if " ".join(self._tokens[:n]) in known), 1
        )
        text, self._tokens = " ".join(self._tokens[:size]), self._tokens[size:]
        return text[1:-1] if text[0] in "\"'" else text

    def _take(self, *wanted: str) -> str | None:
        return self._tokens.pop(0) if self._tokens and self._tokens[0].lower() in wanted else None


def _column(name: str, columns: Sequence[Column]) -> Column:
    found = [each for each in columns if name in (each.key, *each.names)]
    if len(found) > 1:
        keys = " or ".join(each.key for each in found)
        raise InvalidArgumentError(f"{name} could be {keys}. Write one of those.")
    if not found:
        known = ", ".join(each.names[0] for each in columns)
        raise InvalidArgumentError(f"There is no column {name}. The columns are {known}.")
    return found[0]


def _passing(column: Column, sign: str, operand: str) -> set[int]:
    cells, texts, number = column.shown, _texts(column), _number(operand)
    if order := _ORDERS.get(sign):
        numbers = {row: x for row, cell in cells.items() if (x := _number(cell)) is not None}
        if number is None:
            raise InvalidArgumentError(f"{operand} is not a number.")
        if cells and not numbers:
            raise InvalidArgumentError(f"{column.key} holds no numbers, so it takes = or !=.")
        return {row for row, x in numbers.items() if order(x, number)}
    wanted = texts & {operand} or {text for text in texts if text.lower() == operand.lower()}
    if not wanted and len(ends := operand.split("..")) == 2:
        return _passing(column, ">=", ends[0]) & _passing(column, "<=", ends[1])
    if not wanted and number is None:
        listed = ", ".join(sorted(texts)[:_MOST_LISTED])
        fault = f"No trial has {operand} there. The values are {listed}."
        raise InvalidArgumentError(fault if texts else f"{operand} is not a number.")
    return {row for row, cell in cells.items() if cell in wanted or cell == number}


def _texts(column: Column) -> set[str]:
    """Return the text that it holds, and any that it could."""
    texts = {cell for cell in column.shown.values() if isinstance(cell, str)}
    if texts & {"True", "False"} or column.key == "trial.feasible":
        texts |= {"True", "False"}
    return set(STATES) if column.key == "trial.state" else texts


def _number(cell: float | str) -> float | None:
    if isinstance(cell, str):
        return float(cell) if re.match(_NUMBER, cell, re.IGNORECASE) else None
    return cell
