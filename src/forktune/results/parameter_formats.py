"""A trial's parameters as text that another program reads: JSON, TOML, flags or Hydra overrides."""

import json
import re
import shlex
from collections.abc import Callable, Mapping

from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError
from forktune.core.wording import as_argument, printable
from forktune.results.export import strict_json

_BARE_TOML_KEY = re.compile(r"[A-Za-z0-9_-]+")
_HYDRA_KEY = re.compile(r"[A-Za-z_$][\w$-]*([./][\w$-]+)*", re.ASCII)
_HYDRA_WORD = re.compile(
    r"(?!(?:true|false|null|inf|nan)$)[a-z_][\w./-]*", re.ASCII | re.IGNORECASE
)


def as_toml(params: Mapping[str, Scalar]) -> str:
    def line(name: str, value: Scalar) -> str:
        key = _toml_key(name)
        if value is None:
            return f"# {key} is None, which TOML cannot write"
        return f"{key} = {_toml_value(value)}"

    return "\n".join(line(name, value) for name, value in params.items())


def as_flags(params: Mapping[str, Scalar]) -> str:
    """Each is --name=value, with the value as `{name}` would give it in a command."""
    return _for_a_shell([f"--{name}={as_argument(value)}" for name, value in params.items()])


def as_hydra(params: Mapping[str, Scalar]) -> str:
    for name in params:
        if not _HYDRA_KEY.fullmatch(name):
            raise InvalidArgumentError(f"Hydra has no way to name {name!r}. Use another --format.")
    return _for_a_shell([f"{name}={_hydra_value(value)}" for name, value in params.items()])


FORMATS: dict[str, Callable[[Mapping[str, Scalar]], str]] = {
    "json": strict_json,
    "toml": as_toml,
    "flags": as_flags,
    "hydra": as_hydra,
}


def _toml_key(name: str) -> str:
    return name if _BARE_TOML_KEY.fullmatch(name) else _toml_string(name)


def _toml_value(value: object) -> str:
    if value is None:
        raise InvalidArgumentError("TOML has no None for a list to hold. Use another --format.")
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_toml_key(k)} = {_toml_value(v)}' for k, v in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml_value, value))}]"
    return _toml_string(value) if isinstance(value, str) else str(value).lower()


def _toml_string(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)


def _hydra_value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_hydra_value(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_hydra_value, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _HYDRA_WORD.fullmatch(value):
        return value
    # Backslashes are special only before an interpolation, before a quote, and at the end.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    text = re.sub(r"(\\*)('|\Z)", lambda end: 2 * end[1] + ("\\'" if end[2] else ""), text)
    return f"'{text}'"


def _for_a_shell(words: list[str]) -> str:
    """Control characters are written as $'…', so that none reaches a terminal."""

    def quoted(word: str) -> str:
        if word == printable(word):
            return shlex.quote(word)
        safe = (
            chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\{b:03o}" for b in word.encode()
        )
        return f"$'{''.join(safe)}'"

    return " ".join(map(quoted, words))
