"""Argument templates. No shell reads them, and a value is never read as a template again."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from forktune.core.checks import Scalar, unknown
from forktune.core.errors import InvalidArgumentError
from forktune.core.wording import as_argument

_NAME = r"[^\W\d][\w./-]*"
_CONDITIONAL = re.compile(rf"\{{(?P<negated>!?)(?P<name>{_NAME})\?(?P<body>.*)\}}", re.DOTALL)
_FLAG = re.compile(r"--?[\w.-]+")
_TOKEN = re.compile(
    rf"\{{\{{(?P<escaped>.*?)\}}\}}|(?P<dollar>\$?)\{{(?P<name>{_NAME})(?::(?P<format>[^{{}}]*))?\}}",
    re.DOTALL,
)


def render(
    command: Sequence[str], values: Mapping[str, Any], absent: Collection[str] = ()
) -> list[str]:
    """Return the arguments with `{name}`, `{name:format}` and `{name?text}` filled in.

    One that names an `absent` parameter is dropped, with the flag that it is the value of.
    """
    arguments: list[str] = []
    values = {**values, **dict.fromkeys(absent)}
    for before, argument in zip(["", *command], command, strict=False):
        if conditional := _CONDITIONAL.fullmatch(argument):
            _require(conditional["name"], values, argument)
            # Filled in even if it is dropped, so that a mistake in it shows at once.
            body = _fill(conditional["body"], values)
            if bool(values[conditional["name"]]) != bool(conditional["negated"]):
                arguments.append(body)
        elif not names_in([argument]).isdisjoint(absent):
            if _FLAG.fullmatch(before) and _TOKEN.fullmatch(argument):
                arguments.pop()
        else:
            arguments.append(_fill(argument, values))
    return arguments


def names_in(command: Sequence[str]) -> set[str]:
    """Return the names whose values the arguments hold."""
    return {token["name"] for each in command for token in _TOKEN.finditer(each) if token["name"]}


def _fill(template: str, values: Mapping[str, Scalar]) -> str:
    def replacement(token: re.Match[str]) -> str:
        if token["escaped"] is not None:
            return "{" + _fill(token["escaped"], values) + "}"
        if token["dollar"] and token["name"] not in values:
            return token[0]  # A shell's own ${VARIABLE}.
        _require(token["name"], values, template)
        return token["dollar"] + _text(values[token["name"]], token["format"], token[0])

    return _TOKEN.sub(replacement, template)


def _text(value: Scalar, spec: str | None, placeholder: str) -> str:
    if value is None or not spec:
        return as_argument(value)
    try:
        return format(value, spec)
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(f"The format of {placeholder} is wrong: {error}.") from None


def _require(name: str, known: Collection[str], argument: str) -> None:
    if name not in known:
        raise InvalidArgumentError(
            f"{unknown('placeholder', name, known)} It is in the argument {argument[:200]!r}. "
            "For literal braces, double them."
        )
