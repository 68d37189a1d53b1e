"""Telling URLs from paths, and keeping their passwords out of messages."""

import re

_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
# Up to the last @, since people leave @ and / in passwords unescaped. pathlib turns :// into :/.
_IN_AUTHORITY = re.compile(r"(\w://?[^:/@\s]*:).*@")
_AS_KEYWORD = re.compile(r"(password\s*=).*", re.IGNORECASE)


def is_url(place: object) -> bool:
    return isinstance(place, str) and "://" in place


def as_postgres(storage: object) -> str | None:
    """The URL as libpq reads it, if it is one for PostgreSQL. SQLAlchemy's +driver is dropped."""
    if isinstance(storage, str) and (scheme := _POSTGRES.match(text := storage.strip())):
        return f"postgresql://{text[scheme.end() :]}"
    return None


def hide_passwords(text: object) -> str:
    return _IN_AUTHORITY.sub(r"\1***@", _AS_KEYWORD.sub(r"\1***", str(text)))
