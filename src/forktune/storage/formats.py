"""The versions of the stored format, and the statements that migrate the tables.

The tables have one format, and each study has its own, which says how to read its events. A new
event or field raises only `STUDY_FORMAT`, so older readers keep the other studies of a database.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from forktune.core.errors import StorageError

Execute: TypeAlias = Callable[[str], list[Any]]


class Format(NamedTuple):
    version: int
    # The oldest forktune that reads it.
    needs: str | None = None


FIRST_FORMAT = Format(1, "0.1.0")
TABLES_FORMAT = Format(3, "0.3.0")
STUDY_FORMAT = Format(3, "0.3.0")
# The first format whose studies may have rows in forktune_states.
EMBEDS_STATES = 3

# The statements that bring the tables to each version from the one before, in both databases.
_MIGRATIONS = {
    2: (
        "ALTER TABLE forktune_format ADD COLUMN needs TEXT",
        "ALTER TABLE forktune_studies ADD COLUMN format INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE forktune_studies ADD COLUMN needs TEXT NOT NULL DEFAULT '0.1.0'",
        # 0.1.0 checks the format only when it connects, and drops the fields that it does not
        # know. Without this column, one that is still running can read no event at all.
        "ALTER TABLE forktune_events RENAME COLUMN time TO stored_at",
        "CREATE TABLE forktune_unmerged (path TEXT NOT NULL, writer TEXT NOT NULL)",
    ),
    3: (
        """CREATE TABLE forktune_states (
            study INTEGER NOT NULL, ref TEXT NOT NULL, data BYTEA NOT NULL,
            PRIMARY KEY (study, ref))""",
    ),
}


def tables_version(execute: Execute, place: str) -> int:
    """Return the format of the tables, or raise if this forktune cannot read it."""
    if not (rows := execute("SELECT * FROM forktune_format")):
        raise StorageError(f"{place} is damaged: its format is not recorded. Restore a backup.")
    stored = Format(*rows[0][:2])
    require_readable(place, stored, TABLES_FORMAT)
    return stored.version


def migrate(execute: Execute, place: str) -> None:
    """Bring the tables up to date. The caller holds a transaction that keeps other writers out."""
    versions = range(tables_version(execute, place) + 1, TABLES_FORMAT.version + 1)
    for version in versions:
        for statement in _MIGRATIONS[version]:
            execute(statement)
    if versions:
        execute("UPDATE forktune_format SET version = {}, needs = '{}'".format(*TABLES_FORMAT))


def require_readable(what: str, stored: Format, newest: Format) -> None:
    if not isinstance(stored.version, int) or stored.version < FIRST_FORMAT.version:
        raise StorageError(f"{what} is damaged: its format is unknown. Restore a backup.")
    if stored.version > newest.version:
        wanted = f" to {stored.needs} or later" if stored.needs not in (None, newest.needs) else ""
        raise StorageError(
            f"{what} has format version {stored.version}, but this forktune reads from version 1 "
            f"to version {newest.version}. Upgrade forktune{wanted} to open it."
        )
