"""Digests that tell when a rerun script makes the same `enqueue`, `fork` or `add_trial` again."""

import hashlib
from collections.abc import Mapping

from forktune.core.checks import Scalar
from forktune.core.requests import Result


def of_enqueue(params: Mapping[str, Scalar]) -> str:
    return _digest("enqueue", params)


def of_fork(parent: int, params: Mapping[str, Scalar], step: int | None) -> str:
    return _digest("fork", params, parent, step)


def of_result(result: Result) -> str:
    reports, constraints = sorted(result.reports.items()), sorted(result.constraints.items())
    return _digest("add", result.params, result.values, reports, *constraints)


def _digest(kind: str, params: Mapping[str, Scalar], *rest: object) -> str:
    text = ascii((kind, sorted(params.items()), rest))
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()
