"""The base of everything that the log stores."""

from msgspec import Struct


class Stored(Struct, frozen=True, forbid_unknown_fields=True):
    """A field that this version does not know is an error: dropping it could change a result."""
