"""Sending an objective to workers."""

import io
import marshal
from types import CodeType

import cloudpickle

from forktune.core.errors import InvalidArgumentError
from forktune.workers.objective import Objective

HOW_TO_SEND = (
    "Make files, locks and connections inside the objective, keep its module importable, "
    "or use executor='inline'."
)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        # cloudpickle drops the file name from code, which would leave tracebacks without lines.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pack(objective: Objective) -> bytes:
    """Return the pickled objective, or raise with how to make it picklable."""
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump(objective)
    except Exception as error:
        raise InvalidArgumentError(
            f"The objective cannot be sent to a worker process: {error}. {HOW_TO_SEND}"
        ) from error
    return packed.getvalue()
