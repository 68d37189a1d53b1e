"""What SQLite and PostgreSQL share: reading a study's rows in any format of the tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from forktune.core.errors import StorageError
from forktune.storage.formats import FIRST_FORMAT, STUDY_FORMAT, Format, require_readable
from forktune.storage.log import Head

# Columns are taken by position, since another process may migrate the tables at any moment.
SELECT_EVENTS = (
    "WITH events (study, position, time, body) AS (SELECT * FROM forktune_events) "
    "SELECT time, body FROM events WHERE study = ? AND position >= ? AND position < ? "
    "ORDER BY position"
)
# The first column says whether the study has events past its head.
SELECT_STUDY = (
    "SELECT EXISTS (SELECT 1 FROM forktune_events WHERE study = id AND position >= length), * "
    "FROM forktune_studies WHERE name = ?"
)
SET_FORMAT = "UPDATE forktune_studies SET format = {}, needs = '{}' WHERE id = ?".format(
    *STUDY_FORMAT
)
RENAME = "UPDATE forktune_studies SET name = ? WHERE id = ?"
DELETE = (
    *(f"DELETE FROM forktune_{name} WHERE study = ?" for name in ("events", "leases", "snapshots")),
    "DELETE FROM forktune_studies WHERE id = ?",
)


class StoredStudy(NamedTuple):
    """A row of `forktune_studies`. The default stands for a study that does not exist."""

    id: int | None = None
    head: Head = Head()
    format: int = 0


NO_STUDY = StoredStudy()


def stored_study(place: str, rows: Sequence[Sequence[Any]]) -> StoredStudy:
    """Check the result of `SELECT_STUDY`, and return the study in it."""
    if not rows:
        return NO_STUDY
    overrun, study, name, length, checksum, *rest = rows[0]
    stored = Format(*rest[:2]) if rest else FIRST_FORMAT
    if stored != STUDY_FORMAT:
        require_readable(f"Study {name!r} in {place}", stored, STUDY_FORMAT)
    if overrun or not isinstance(length, int):
        raise StorageError(f"{place} is damaged: a study's length is wrong. Restore a backup.")
    return StoredStudy(study, Head(length, checksum), stored.version)
