"""The page: one file that holds its styles, its scripts and its data."""

import base64
import gzip
import hashlib
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec

from forktune.analysis.chronicle import Chronicle
from forktune.core.extras import needs_extra
from forktune.core.view import StudyView
from forktune.core.wording import printable
from forktune.driver.driver import Driver
from forktune.driver.garbage_collection import without_collections
from forktune.report.context import ReportContext
from forktune.report.markup import Html, asset, tag
from forktune.report.summary import Summary, setup_text
from forktune.report.table import table
from forktune.report.views import Importances, views

_SCRIPTS = (
    "elements.js",
    "selection.js",
    "brushes.js",
    "plot.js",
    "views.js",
    "filter.js",
    "table.js",
    "story.js",
    "page.js",
)


class Snapshot(msgspec.Struct, frozen=True):
    """The study as it was at one moment."""

    version: str
    name: str
    setup: str
    summary: Html
    # All that the scripts draw, as JSON.
    gzipped: bytes


class Report:
    """Renders one study's page, on one thread at a time, reading only new events each time."""

    def __init__(self, driver: Driver) -> None:
        with needs_extra("plots", "The report"):
            plotly = files("plotly") / "package_data" / "plotly.min.js"
        self._scripts = [plotly.read_text(encoding="utf-8"), "\n".join(map(asset, _SCRIPTS))]
        self._driver = driver
        self._importances = Importances()
        with driver.reading() as view:
            self._chronicle = Chronicle(view.settings)

    def snapshot(self) -> Snapshot:
        with self._driver.reading() as view, without_collections():
            context = ReportContext(self._driver, view, chronicle=self._chronicle)
            setup, summary = printable(setup_text(context)), Summary(context, links=True).html()
            data = {
                "version": version_of(view),
                "name": printable(view.name),
                "setup": setup,
                "summary": str(summary),
                "views": views(context, self._importances),
                "table": table(context),
            }
            gzipped = gzip.compress(msgspec.json.encode(data), compresslevel=3, mtime=0)
            return Snapshot(version_of(view), view.name, setup, summary, gzipped)

    def html(self, snapshot: Snapshot, *, live: bool) -> str:
        return Template(asset("page.html")).substitute(
            policy=self._policy(live),
            title=tag("title", f"{snapshot.name} · forktune"),
            name=tag("h1", snapshot.name),
            setup=tag("p", snapshot.setup, id="setup"),
            summary=snapshot.summary,
            style=asset("summary.css") + asset("page.css"),
            mode="live" if live else "file",
            data=base64.b64encode(snapshot.gzipped).decode(),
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


def version_of(view: StudyView) -> str:
    """Return a token that changes when the study does, or when another takes over the port."""
    return f"{view.settings.uid}-{view.position}"


def write_report(driver: Driver, path: Path) -> None:
    report = Report(driver)
    path.write_text(report.html(report.snapshot(), live=False), encoding="utf-8")
