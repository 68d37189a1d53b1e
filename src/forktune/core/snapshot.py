"""A view as msgpack, so that a large study opens without folding its history.

Its layout follows the fields of the view and its records. A snapshot of another layout, or one
whose bytes have changed, is not read.
"""

import dataclasses
import zlib
from collections import OrderedDict
from functools import cache
from operator import attrgetter
from typing import Any, Generic, TypeVar, get_type_hints

import msgspec

from forktune.core.curve import Curve
from forktune.core.records import Attempt, AttemptId, Replica, TrialView
from forktune.core.space import Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView

T = TypeVar("T")

# Raise it when the fold of an existing log changes, though no field does.
_VERSION = 3
_QUEUES = ("released", "ready", "enqueued")
# These, the queues and the view's private caches are not stored as they are.
_APART = {"trials", "by_state", "open_attempts", "may_postpone", *_QUEUES}
_encoder = msgspec.msgpack.Encoder()


class _Rows(Generic[T]):
    """A dataclass as a list of its fields, some of them stored as other types."""

    def __init__(self, kind: type[T], **stored_as: Any) -> None:
        names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
        types = get_type_hints(kind) | stored_as
        self.type: Any = tuple[*(types[name] for name in names)]  # type: ignore[misc]
        self.names = names
        self._fields = attrgetter(*names)
        self._places = [names.index(name) for name in stored_as]

    def of(self, record: T, *stored: Any) -> list[Any]:
        row = list(self._fields(record))
        for place, value in zip(self._places, stored, strict=True):
            row[place] = value
        return row


class _Layout:
    def __init__(self) -> None:
        self.attempts = _Rows(Attempt)
        self.replicas = _Rows(Replica, curve=bytes, attempts=list[self.attempts.type])  # type: ignore[name-defined]
        self.trials = _Rows(
            TrialView,
            curve=bytes | None,
            spaces=int,
            replicas=list[self.replicas.type],  # type: ignore[name-defined]
        )
        kinds = get_type_hints(StudyView)
        self.study = {name: kinds[name] for name in kinds if name[0] != "_" and name not in _APART}
        study: Any = tuple[*self.study.values()]  # type: ignore[misc]
        self.decoder: Any = msgspec.msgpack.Decoder(
            tuple[
                int,
                study,
                list[self.trials.type],  # type: ignore[name-defined]
                list[dict[str, Space]],
                dict[str, list[int]],
                list[AttemptId],
            ]
        )
        fields = [rows.names for rows in (self.attempts, self.replicas, self.trials)]
        self.mark = zlib.crc32(repr((_VERSION, fields, [*self.study])).encode())


_layout = cache(_Layout)


def pack(view: StudyView, checksum: int) -> bytes | None:
    """`checksum` is that of the events folded. None if a number is too large for msgpack."""
    # Most trials share their spaces, which are checked, and so slow, to read.
    spaces: dict[bytes, int] = {}
    orders = {name: list(getattr(view, name)) for name in _QUEUES}
    orders |= {state: list(trials) for state, trials in view.by_state.items()}
    study = [getattr(view, name) for name in _layout().study]
    try:
        trials = [_packed_trial(trial, spaces) for trial in view.trials]
        body = _encoder.encode(
            (checksum, study, trials, [*map(msgspec.Raw, spaces)], orders, [*view.open_attempts])
        )
    except OverflowError:
        return None
    return body + _seal(body)


def unpack(data: bytes) -> tuple[StudyView, int] | None:
    """The view and the checksum that were packed, if the snapshot is sound."""
    body = memoryview(data)[:-4]
    if data[-4:] != _seal(body):
        return None
    try:
        checksum, study, trials, spaces, orders, open_attempts = _layout().decoder.decode(body)
    except msgspec.DecodeError:
        return None
    view = StudyView()
    vars(view).update(zip(_layout().study, study, strict=True))
    vars(view).update({name: OrderedDict.fromkeys(orders[name]) for name in _QUEUES})
    view.trials = [_unpacked_trial(TrialView(*row), spaces) for row in trials]
    view.by_state = {state: {n: view.trials[n] for n in orders[state]} for state in TrialState}
    view.open_attempts = {attempt: view.attempt(attempt) for attempt in open_attempts}
    return view, checksum


def _seal(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body, _layout().mark).to_bytes(4)


def _packed_trial(trial: TrialView, spaces: dict[bytes, int]) -> msgspec.Raw:
    layout = _layout()
    replicas = [
        layout.replicas.of(each, each.curve.packed(), [*map(layout.attempts.of, each.attempts)])
        for each in trial.replicas
    ]
    curve = trial.curve.packed() if trial.is_fan else None
    own_spaces = spaces.setdefault(_encoder.encode(trial.spaces), len(spaces))
    return msgspec.Raw(_encoder.encode(layout.trials.of(trial, curve, own_spaces, replicas)))


def _unpacked_trial(trial: Any, spaces: list[dict[str, Space]]) -> TrialView:
    """Put back the fields that were stored as other types."""
    replicas: list[Any] = [Replica(*row) for row in trial.replicas]
    for replica in replicas:
        replica.curve = Curve.from_packed(replica.curve)
        replica.attempts = [Attempt(*row) for row in replica.attempts]
    trial.curve = replicas[0].curve if trial.curve is None else Curve.from_packed(trial.curve)
    trial.replicas, trial.spaces = replicas, dict(spaces[trial.spaces])
    return trial  # type: ignore[no-any-return]
