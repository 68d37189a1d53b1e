"""The studies that the first release stored, put back as that release left them.

Nothing here uses forktune's own storage code, so the tables are those of format 1 for good.
"""

import json
import sqlite3
import tarfile
import zlib
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from support import ROOT, execute

FOLDER = ROOT / "tests/fixtures/first-release"
CHECKPOINTS = "forktune.db.checkpoints"
# For each study, what the release read from it.
READINGS = json.loads((FOLDER / "readings.json").read_text())
SCRIPT = (FOLDER / "train.py").read_text(encoding="utf-8")

POSTGRES_TABLES = """
    CREATE TABLE forktune_format (version integer NOT NULL);
    INSERT INTO forktune_format VALUES (1);
    CREATE TABLE forktune_studies (
        id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE,
        length bigint NOT NULL DEFAULT 0, checksum bigint NOT NULL DEFAULT 0);
    CREATE TABLE forktune_events (
        study integer NOT NULL, position bigint NOT NULL, time double precision NOT NULL,
        body text NOT NULL, PRIMARY KEY (study, position));
    CREATE TABLE forktune_leases (
        study integer NOT NULL, owner text PRIMARY KEY, seconds double precision NOT NULL,
        expires double precision NOT NULL, host text, pid integer, born double precision,
        runs_objective boolean NOT NULL);
    CREATE TABLE forktune_snapshots (
        study integer PRIMARY KEY, position bigint NOT NULL, data bytea NOT NULL);
    ALTER TABLE forktune_snapshots ALTER data SET STORAGE EXTERNAL
"""


def restore(database):
    """Put every study in `database`, which is "forktune.db" or an empty PostgreSQL URL."""
    with tarfile.open(FOLDER / "checkpoints.tar.xz") as archive:
        archive.extractall(filter="data")
    on_server = "://" in database
    with closing(sqlite3.connect(":memory:" if on_server else database)) as connection:
        connection.executescript((FOLDER / "studies.sql").read_text(encoding="utf-8"))
        if on_server:
            _copy_to_postgres(connection, database)
        else:
            connection.execute("PRAGMA journal_mode = WAL")


def _copy_to_postgres(source, url):
    import psycopg

    def rows(table):
        return source.execute(f"SELECT * FROM forktune_{table} ORDER BY 1, 2").fetchall()

    # On a server the release stored the checkpoints' folder, in full.
    placed = f'"checkpoints":{json.dumps(str(Path(CHECKPOINTS).resolve()))},"scheduler"'
    events = [
        (*keys, body.replace('"checkpoints":null,"scheduler"', placed))
        for *keys, body in rows("events")
    ]
    with psycopg.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(POSTGRES_TABLES)
        for study, name, length, _ in rows("studies"):
            bodies = "".join(event[-1] for event in events if event[0] == study)
            cursor.execute(
                "INSERT INTO forktune_studies (name, length, checksum) VALUES (%s, %s, %s)",
                (name, length, zlib.crc32(bodies.encode())),
            )
        for table in ("events", "leases", "snapshots"):
            with cursor.copy(f"COPY forktune_{table} FROM STDIN") as copy:
                for row in events if table == "events" else rows(table):
                    copy.write_row(row)


def contents(database):
    """Every row of every table, to show that nothing was written."""
    if "://" in database:
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    else:
        listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
    return {
        table: sorted(execute(database, f"SELECT * FROM {table}"), key=repr)
        for (table,) in execute(database, listing)
    }


# The release showed these beside the score of another step.
OF_OTHER_STEPS = ("9ed9ea1f", "9c1581d7", "f07f07df", "c17cbeba", "02b72ba2/step4")


def as_read_today(stored):
    """A release's reading of a trial, less what it showed of other reports than the scored one."""
    stored = dict(stored)
    if stored["state"] == "waiting" and len(stored["replicate_reports"]) > 1 and stored["reports"]:
        met_at = [*stored["reports"]][-1]
        stored["replicate_values"] = [own[met_at] for own in stored["replicate_reports"]]
    if refs := stored.get("checkpoints"):
        refs = [None if str(ref).endswith(OF_OTHER_STEPS) else ref for ref in refs]
        stored |= {"checkpoints": refs} | (
            {"checkpoint": refs[0]} if "checkpoint" in stored else {}
        )
    return stored


def load_script():
    """The objectives and schedulers of the script that ran the studies, named as they were."""
    names = {"__name__": "__main__"}
    exec(SCRIPT, names)
    return SimpleNamespace(**names)
