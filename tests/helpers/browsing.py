"""Chromium, and a report in it as a reader sees it."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from services import PATIENCE, program
from support import wait_until

_KEEP_TO_ITSELF = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 1000 * PATIENCE
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    path = program("chromium", script="install-chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_KEEP_TO_ITSELF)


class Tab:
    def __init__(self, browser, url, width=1400, height=900, **options):
        self.url, self.errors, self.requests = url, [], []
        self.page = page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("dialog", lambda dialog: (self.errors.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda request: self.requests.append(request.url))
        page.goto(url)

    def settle(self):
        """Wait until every plot is drawn."""
        self.page.locator("#trials:visible, #empty:visible, #steps").wait_for()
        self.page.locator("[aria-busy]").first.wait_for(state="detached")
        return self

    def text(self, selector):
        return self.page.locator(selector).inner_text()

    def texts(self, selector):
        return [text.strip() for text in self.page.locator(selector).all_text_contents()]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def copied(self, label):
        """Press a button that copies, and return the text."""
        self.button(label).click()
        expect(self.button(label)).to_have_attribute("aria-pressed", "true")
        return self.page.evaluate("navigator.clipboard.readText()")

    def views(self):
        return self.page.locator("#views > section").evaluate_all("all => all.map(v => v.id)")

    def listed(self):
        rows = self.page.locator("#trials tbody tr")
        return rows.evaluate_all("all => all.map(row => Number(row.dataset.trial))")

    def plot(self, view, panel=0):
        return self.page.locator(f"#{view} .plot").nth(panel)

    def traces(self, view, panel=0):
        """What Plotly was given to draw, by uid."""
        traces = self.settle().plot(view, panel).evaluate("plot => plot.data")
        return {trace.get("uid"): trace for trace in traces}

    def layout(self, view, panel=0):
        return self.settle().plot(view, panel).evaluate("plot => plot.layout")

    def point_at(self, view, x, y, panel=0):
        """Move the mouse to a place given in the plot's own units, and say where that is."""
        plot = self.settle().plot(view, panel)
        plot.scroll_into_view_if_needed()
        place = plot.evaluate(
            """(plot, [x, y]) => {
                const { xaxis, yaxis } = plot._fullLayout, box = plot.getBoundingClientRect();
                return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
            }""",
            [x, y],
        )
        self.page.mouse.move(*place)
        return place

    def hover(self, view, x, y, panel=0):
        labels = self.plot(view, panel).locator(".hovertext")

        def shown():
            # A redraw removes the label, and only another move of the mouse brings it back.
            self.point_at(view, x, y, panel)
            self.page.wait_for_timeout(100)  # Plotly puts off a hover that follows another.
            return labels.all_text_contents()

        [text] = wait_until(shown)
        return text

    def click(self, view, x, y, panel=0):
        self.hover(view, x, y, panel)
        self.page.mouse.down()
        self.page.mouse.up()

    def drag(self, view, start, end):
        self.point_at(view, *start)
        self.page.mouse.down()
        self.page.mouse.move(*self.point_at(view, *end))
        self.page.mouse.up()


def points(*traces):
    """Each trial's (x, y) in these traces."""
    found = {}
    for trace in traces:
        for number, x, y in zip(trace["customdata"], trace["x"], trace["y"], strict=True):
            if number is not None:
                found.setdefault(number, []).append((x, y))
    return found


def highlighted(traces):
    return {
        (x, y)
        for trace in traces.values()
        if trace.get("name") == "selected"
        for x, y in zip(trace["x"], trace["y"], strict=True)
        if x is not None
    }
