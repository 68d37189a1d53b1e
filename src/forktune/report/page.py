"""The page: one file that holds its styles, its scripts and its data."""

import base64
import gzip
import hashlib
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import msgspec

from forktune.core.extras import needs_extra
from forktune.core.wording import printable
from forktune.driver.driver import Driver
from forktune.driver.expired_leases import live_owners
from forktune.driver.garbage_collection import without_collections
from forktune.report import comparison
from forktune.report.context import ReportContext
from forktune.report.markup import Html, asset, tag
from forktune.report.summary import Summary, setup_text
from forktune.report.table import NO_TRIALS, table
from forktune.report.views import Importances, views
from forktune.results.chronicle import Chronicle

_SCRIPTS = (
    *("elements.js", "selection.js", "place.js", "address.js", "studies.js", "brushes.js"),
    *("picking.js", "plot.js", "views.js", "filter.js", "quick_filters.js", "table.js"),
    *("copying.js", "steering.js", "beside.js", "story.js", "live.js", "page.js"),
)
# How often the times on the page move on, while a run is live and silent. A large page is dear to
# make, so it waits as long again for each so many trials.
_SECONDS_TO_A_TICK, _TRIALS_TO_A_TICK = 5, 200


class Snapshot(NamedTuple):
    """What a page shows, as it was at one moment."""

    name: str
    setup: str
    summary: Html
    # All else that the scripts draw.
    data: dict[str, Any]

    def gzipped(self, **more: object) -> bytes:
        """Return all of it as JSON, with `more` added."""
        head = {"name": printable(self.name), "setup": self.setup, "summary": str(self.summary)}
        return gzip.compress(msgspec.json.encode(head | self.data | more), compresslevel=3, mtime=0)


class Report:
    """Reads one study for its page, on one thread at a time, taking only new events each time.

    Its commands name the database's file, or else the `study_file`. A server's URL is on no page.
    """

    def __init__(self, driver: Driver, study_file: str | None = None) -> None:
        self.driver = driver
        path = driver.log.path or (study_file and Path(study_file).expanduser().resolve())
        self._source = _for_any_folder(path) if path else "SOURCE" if driver.log.shared else None
        self._importances = Importances()
        self._chronicle = Chronicle(driver.settings)

    def version(self) -> str:
        """Return a token that changes when the page would."""
        live = self._live_owners()
        with self.driver.reading() as view:
            seconds = _SECONDS_TO_A_TICK * (1 + len(view.trials) // _TRIALS_TO_A_TICK)
            tick = time.time() // seconds if live else None
            return f"{view.settings.uid}-{view.position}-{sorted(live)}-{tick}"

    def snapshot(self) -> Snapshot:
        with self._context() as context:
            view = context.view
            data = {
                "uid": view.settings.uid,
                "unit": printable(view.unit),
                "live_runs": len(context.live_runs),
                "source": self._source,
                "study_flag": shlex.quote(f"--study={printable(view.name)}"),
                "views": views(context, self._importances),
                "table": table(context),
            }
            summary = Summary(context, links=True).html()
            return Snapshot(view.name, printable(setup_text(context)), summary, data)

    def digest(self) -> comparison.Digest:
        with self._context() as context:
            return comparison.Digest.of(context)

    @contextmanager
    def _context(self) -> Iterator[ReportContext]:
        live = self._live_owners()
        with self.driver.reading() as view, without_collections():
            self._chronicle = self._chronicle.caught_up(view, self.driver.events)
            yield ReportContext(self.driver, view, None, self._chronicle, live)

    def _live_owners(self) -> frozenset[str]:
        return self.driver.use_log(lambda: live_owners(self.driver.log))


def _for_any_folder(path: Path) -> str:
    """Return a shell's word for it. One in the user's home does not give their name away."""
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111, as that raises with no home
    if home.parent != home and path.is_relative_to(home):
        return f"~/{shlex.quote(printable(str(path.relative_to(home))))}"
    return shlex.quote(printable(str(path)))


def snapshot_of(reports: Sequence[Report]) -> Snapshot:
    """Return one study's own page, or the comparison of several."""
    if len(reports) == 1:
        return reports[0].snapshot()
    digests = [report.digest() for report in reports]
    data = {"views": list(comparison.views(digests)), "table": NO_TRIALS}
    name = " against ".join(each.name for each in digests)
    return Snapshot(name, "≠ marks a row in which they differ.", comparison.summary(digests), data)


def snapshot_of_nothing(names: Sequence[str], awaited: str) -> Snapshot:
    """Return the page that stands in for studies that do not exist."""
    data = {"views": [], "table": NO_TRIALS, "awaited": printable(awaited)}
    return Snapshot(" against ".join(names) or "No study yet", "", Html(), data)


class Page:
    """The HTML around a snapshot."""

    def __init__(self) -> None:
        with needs_extra("plots", "The report"):
            plotly = files("plotly") / "package_data" / "plotly.min.js"
        self._scripts = [plotly.read_text(encoding="utf-8"), "\n".join(map(asset, _SCRIPTS))]

    def html(self, snapshot: Snapshot, gzipped: bytes, *, live: bool) -> str:
        return Template(asset("page.html")).substitute(
            policy=self._policy(live),
            title=tag("title", f"{snapshot.name} · forktune"),
            name=tag("h1", snapshot.name),
            setup=tag("p", snapshot.setup, id="setup"),
            summary=snapshot.summary,
            style=asset("summary.css") + asset("page.css") + asset("panel.css"),
            mode="live" if live else "file",
            data=base64.b64encode(gzipped).decode(),
            scripts="".join(f"<script>{script}</script>" for script in self._scripts),
        )

    def _policy(self, live: bool) -> str:
        """Return a Content Security Policy that allows only these scripts, and no other origin."""
        digests = (hashlib.sha256(script.encode()).digest() for script in self._scripts)
        hashes = " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
        return (
            f"default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; "
            "img-src data: blob:; base-uri 'none'; form-action 'none'"
        ) + "; connect-src 'self'" * live


def write_report(drivers: Sequence[Driver], path: Path, study_file: str | None = None) -> None:
    page, snapshot = Page(), snapshot_of([Report(driver, study_file) for driver in drivers])
    path.write_text(page.html(snapshot, snapshot.gzipped(), live=False), encoding="utf-8")
