"""Events as strict JSON. NaN and the infinities are spelt {"$float": "nan"}."""

import json
import math
import re
from typing import Any

import msgspec

from forktune.core.checks import FLOAT_KEY
from forktune.core.events import Event
from forktune.core.upgrades import upgraded

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_encoder = msgspec.json.Encoder()
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


def encode(event: Event) -> str:
    body = _encoder.encode(event)
    # msgspec writes null for a float that JSON lacks, so only such a body needs a second look.
    if b"null" in body:
        body = _encoder.encode(_spell_floats(msgspec.to_builtins(event)))
    # Escaped, since a database's encoding may lack other characters.
    text = body.decode()
    return text if body.isascii() else _NOT_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text)


def decode(body: str) -> Event:
    if FLOAT_KEY not in body:
        try:
            return _decoder.decode(body)
        except msgspec.ValidationError:
            pass  # It may be of an earlier format.
    event: Event = msgspec.convert(upgraded(_read_floats(msgspec.json.decode(body))), Event)
    return event


def _spell_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spell_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_floats(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {FLOAT_KEY: repr(value)}
    return value


def _read_floats(value: Any) -> Any:
    if isinstance(value, dict):
        if FLOAT_KEY in value:
            return float(value[FLOAT_KEY])
        return {key: _read_floats(item) for key, item in value.items()}
    return [_read_floats(item) for item in value] if isinstance(value, list) else value
