"""The page: one file that holds its styles, its scripts and its data."""

import base64
import gzip
import hashlib
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import msgspec

from forktune.analysis.chronicle import Chronicle
from forktune.core.extras import needs_extra
from forktune.core.view import StudyView
from forktune.core.wording import printable
from forktune.driver.driver import Driver
from forktune.driver.expired_leases import interrupted_trials
from forktune.driver.garbage_collection import without_collections
from forktune.report import comparison
from forktune.report.context import ReportContext, left_out_of_records
from forktune.report.markup import Html, asset, tag
from forktune.report.summary import Summary, setup_text
from forktune.report.table import NO_TRIALS, table
from forktune.report.views import Importances, views

_SCRIPTS = (
    *("elements.js", "selection.js", "address.js", "brushes.js", "picking.js", "plot.js"),
    *("views.js", "filter.js", "quick_filters.js", "table.js", "copying.js", "beside.js"),
    *("story.js", "live.js", "page.js"),
)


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
        whole = {"source": "SOURCE"} | head | self.data | more
        return gzip.compress(msgspec.json.encode(whole), compresslevel=3, mtime=0)


class Report:
    """Reads one study for its page, on one thread at a time, taking only new events each time."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._importances = Importances()
        self._chronicle = Chronicle(driver.settings)

    def version(self) -> str:
        """Return a token that changes when the page would."""
        with self.driver.reading() as view:
            return f"{view.settings.uid}-{view.position}-{len(self._interrupted(view))}"

    def snapshot(self) -> Snapshot:
        with self._context() as context:
            view = context.view
            data = {
                "uid": view.settings.uid,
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
        with self.driver.reading() as view, without_collections():
            left_out, records = left_out_of_records(view), self._chronicle.records
            gone = {each.trial for kept in records for each in kept} & left_out
            if gone or self._chronicle.left_out - left_out:
                self._chronicle = Chronicle(view.settings)
            self._chronicle.left_out = left_out
            yield ReportContext(self.driver, view, None, self._chronicle, self._interrupted(view))

    def _interrupted(self, view: StudyView) -> frozenset[int]:
        return self.driver.use_log(lambda: interrupted_trials(view, self.driver.log))


def snapshot_of(reports: Sequence[Report]) -> Snapshot:
    """Return one study's own page, or the comparison of several."""
    if len(reports) == 1:
        return reports[0].snapshot()
    digests = [report.digest() for report in reports]
    data = {"views": list(comparison.views(digests)), "table": NO_TRIALS}
    name = " against ".join(each.name for each in digests)
    return Snapshot(name, "≠ marks a row in which they differ.", comparison.summary(digests), data)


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
            style=asset("summary.css") + asset("page.css"),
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


def write_report(drivers: Sequence[Driver], path: Path) -> None:
    page, snapshot = Page(), snapshot_of(list(map(Report, drivers)))
    path.write_text(page.html(snapshot, snapshot.gzipped(), live=False), encoding="utf-8")
