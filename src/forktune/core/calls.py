"""Digests that tell when a rerun script makes the same `enqueue`, `fork` or `add_trial` again."""

import hashlib
from collections.abc import Mapping

from forktune.core.checks import Scalar
from forktune.core.requests import Result
from forktune.core.sizes import Size, size_key


def of_enqueue(params: Mapping[str, Scalar], size: Size | None = None) -> str:
    return _digest("enqueue", params, *size_key(size or {}))


def of_fork(parent: int, params: Mapping[str, Scalar], step: int | None) -> str:
    return _digest("fork", params, parent, step)


def of_result(result: Result) -> str:
    reports, constraints = sorted(result.reports.items()), sorted(result.constraints.items())
    size = size_key(result.size or {})
    return _digest("add", result.params, result.values, reports, *constraints, *size)


def _digest(kind: str, params: Mapping[str, Scalar], *rest: object) -> str:
    text = ascii((kind, sorted(params.items()), rest))
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()
