"""The study file's JSON Schema, made from the same tables that read it."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec

from forktune.cli.plugin_tables import NESTED, SAMPLERS, SPACES, Kinds
from forktune.cli.study_file import PROGRAM_KEYS, RUN_KEYS, STUDY_KEYS


def study_file_schema() -> dict[str, Any]:
    plain = STUDY_KEYS | RUN_KEYS | PROGRAM_KEYS
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "forktune study file",
        "type": "object",
        "additionalProperties": False,
        "properties": {
            **{key: _of_type(kind) | {"description": text} for key, (kind, text) in plain.items()},
            "space": _reference("group"),
            "scheduler": _reference("inner"),
            "sampler": _one_of(SAMPLERS),
            "cluster": {
                "type": "object",
                "description": "A batch system to run on. The other keys are dask-jobqueue's.",
                "properties": {
                    "type": {"enum": ["slurm", "pbs", "lsf", "sge", "htcondor"]},
                    "nodes_per_trial": {"type": "integer", "minimum": 1},
                },
                "required": ["type"],
            },
        },
        "definitions": {
            **{name: _one_of(kinds) for name, kinds in NESTED.items()},
            "group": {
                "type": "object",
                "additionalProperties": {"anyOf": [_one_of(SPACES), _reference("group")]},
            },
        },
    }


def _reference(name: str) -> dict[str, Any]:
    return {"$ref": f"#/definitions/{name}"}


def _one_of(kinds: Kinds) -> dict[str, Any]:
    tables = {name: _table(name, kind, typed=len(kinds) > 1) for name, kind in kinds.items()}
    bare = [name for name, table in tables.items() if set(table["required"]) <= {"type"}]
    return {"anyOf": [*tables.values(), {"enum": bare}]}


def _table(name: str, kind: Callable[..., Any], *, typed: bool) -> dict[str, Any]:
    parameters, hints = inspect.signature(kind).parameters, get_type_hints(kind)
    keys = {key: _reference(key) if key in NESTED else _of_type(hints[key]) for key in parameters}
    needed = [key for key, parameter in parameters.items() if parameter.default is parameter.empty]
    if kind in SPACES.values():
        keys["when"] = {"type": "object", "description": "The values that others must have."}
    needed = [key for key in needed if key != "grid"]  # The space gives it.
    return {
        "type": "object",
        "description": (kind.__doc__ or "").partition("\n")[0],
        "additionalProperties": False,
        "properties": {"type": {"const": name}, **keys},
        "required": ["type"] * typed + needed,
    }


def _of_type(kind: Any) -> dict[str, Any]:
    """Return a type's JSON Schema, with its enums written in place."""
    schema = msgspec.json.schema(kind)
    if "Compound" in schema.get("$defs", {}):  # A parameter's value may be anything.
        return {"type": schema["type"]} if "type" in schema else {}
    enums = schema.pop("$defs", {})
    options = [
        enums.get(each.get("$ref", "").rpartition("/")[2], each)
        for each in schema.get("anyOf", [schema])
    ]
    return {"anyOf": options} if len(options) > 1 else dict(options[0])
