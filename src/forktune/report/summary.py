"""The summary in HTML: the top of the page, and all that a notebook shows. It needs no extra."""

from collections.abc import Iterator, Sequence

from forktune.analysis.facts import names_in, replicate_scores
from forktune.core import results
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.wording import count, show, show_values
from forktune.driver.driver import Driver
from forktune.report import trial_endings
from forktune.report.context import ReportContext, evenly_spaced
from forktune.report.drawing import STATE_STYLES
from forktune.report.markup import Content, Html, asset, tag
from forktune.ui.text import plural, short

_MOST_CAUSES = 8
_MOST_TRIALS_NAMED = 4
_MOST_FRONT_ROWS = 50
_MOST_COLUMNS = 24
_LONGEST_TEXT = 240


def study_html(driver: Driver) -> str:
    """Return the summary with its heading and styles, as a notebook shows it."""
    with driver.reading() as view:
        return notebook_html(ReportContext(driver, view))


def notebook_html(context: ReportContext) -> str:
    return tag(
        "div.forktune",
        tag("style", Html(asset("summary.css"))),
        tag("h3.name", context.view.name),
        tag("p.setup", setup_text(context)),
        Summary(context, links=False).html(),
    )


def setup_text(context: ReportContext) -> str:
    settings = context.view.settings
    parts = [settings.scheduler.name, settings.sampler.name, ", ".join(settings.directions)]
    if settings.horizon:
        parts.append(f"up to {count(settings.horizon, settings.unit)}")
    if settings.replicates > 1:
        parts.append(f"{settings.aggregate} of {settings.replicates} seeds")
    return " · ".join(parts)


class Summary:
    """Renders the summary. With `links`, each trial's number is a button that selects it."""

    def __init__(self, context: ReportContext, *, links: bool) -> None:
        self._context, self._view, self._links = context, context.view, links

    def html(self) -> Html:
        tiles = tag("div.tiles", self._best_tile(), self._trials_tile(), self._cost_tiles())
        return tag("div.summary", tiles, tag("div.blocks", self._answer(), self._endings()))

    def _best_tile(self) -> Html:
        context = self._context
        if not context.leaders:
            why = "no trial is complete" if context.several else "no trial has a value"
            return _tile("none", "Pareto front" if context.several else "Best value", "none", why)
        if context.several:
            of = f"of {len(self._view.by_state[TrialState.COMPLETE]):,} complete"
            return _tile("best", "Pareto front", count(len(context.leaders), "trial"), of)
        [best] = context.leaders
        title, where = "Best value", None
        if best.state is not TrialState.COMPLETE:
            title = "Best so far"
            where = f", {best.state} at {self._view.unit} {context.reached(best)}"
        value = show_values(context.scores[best.number])
        return _tile("best", title, value, ["trial ", self._trial(best), where])

    def _trials_tile(self) -> Html:
        by_state = self._view.by_state
        order = sorted(by_state, key=lambda state: state is not TrialState.COMPLETE)
        states = [
            tag("span.count", _glyph(state), f"{len(by_state[state]):,} {state} ")
            for state in order
            if by_state[state]
        ]
        return _tile("trials", "Trials", f"{len(self._view.trials):,}", states or "none yet")

    def _cost_tiles(self) -> Iterator[Html]:
        view, units = self._view, plural(self._view.unit)
        title = units[0].upper() + units[1:]
        budget = f"of a budget of {view.plan.budget:,}" if view.plan.budget else "by all trials"
        yield _tile("spent", f"{title} spent", f"{view.steps_spent:,}", budget)
        if saved := trial_endings.steps_saved(self._context):
            share = f"{saved / (saved + view.steps_spent):.0%} of the full cost"
            yield _tile("saved", f"{title} saved", f"{saved:,}", share)
        if view.forks:
            inherited = (
                f"inherited {count(trial_endings.steps_inherited(self._context), view.unit)}"
            )
            yield _tile("forks", "Forks", f"{view.forks:,}", inherited)

    def _answer(self) -> Html | None:
        if not (leaders := self._context.leaders):
            return None
        if self._context.several:
            return self._front(leaders)
        [best] = leaders
        line = results.training_line(self._view, best)
        if len(line) > 1:
            title, table = "The schedule that trained the winner", self._schedule(line)
        else:
            title, table = "The winner's parameters", _parameters(best)
        return _block("answer", title, self._descent(best), table, self._seeds(best))

    def _descent(self, best: TrialView) -> Html | None:
        first, *heirs = results.lineage(self._view, best)
        chain = ([" → ", self._trial(heir)] for heir in heirs)
        return tag("p.descent", "Lineage: ", self._trial(first), chain) if heirs else None

    def _seeds(self, best: TrialView) -> Html | None:
        scores = replicate_scores(self._view, best)
        listed = ", ".join(show_values(score) for score in scores if score)
        return tag("p.seeds", f"On each seed: {listed}") if best.is_fan else None

    def _schedule(self, line: Sequence[TrialView]) -> Html:
        names = names_in(trial.params for trial in line)[:_MOST_COLUMNS]
        rows = (
            tag(
                "tr",
                tag("td", self._trial(trial)),
                tag("td", f"{trial.start_step:,}"),
                (_setting(name, trial, before) for name in names),
            )
            for trial, before in zip(line, [line[0], *line], strict=False)
        )
        return _table(["trial", f"from {self._view.unit}", *names], rows)

    def _front(self, leaders: Sequence[TrialView]) -> Html:
        scores, names = self._context.scores, self._context.param_names[:_MOST_COLUMNS]
        maximized = self._view.directions[0] == "maximize"
        best_first = sorted(leaders, key=lambda trial: scores[trial.number], reverse=maximized)
        shown = evenly_spaced(best_first, _MOST_FRONT_ROWS)
        rows = (
            tag(
                "tr",
                tag("td", self._trial(trial)),
                (tag("td.score", show(value)) for value in scores[trial.number]),
                (_setting(name, trial, trial) for name in names),
            )
            for trial in shown
        )
        objectives = [f"objective {index}" for index in range(len(self._view.directions))]
        some = f" ({len(shown)} of {len(leaders):,})" * (len(shown) < len(leaders))
        table = _table(["trial", *objectives, *names], rows)
        return _block("answer", f"The trials that no other beats{some}", table)

    def _endings(self) -> Html | None:
        blocks = []
        if stops := trial_endings.stops(self._context):
            last = max(stops, key=lambda group: len(group.trials)).trials[-1]
            reason = _clipped(last.reason or "")
            example = tag("p.example", "For example, trial ", self._trial(last), f": {reason}")
            blocks.append(_block("stops", "Why the others stopped", self._groups(stops), example))
        if failures := trial_endings.failures(self._context):
            rest = sum(len(group.trials) for group in failures[_MOST_CAUSES:])
            more = tag("p", f"And {rest:,} of other causes.") if rest else None
            listed = self._groups(failures[:_MOST_CAUSES])
            blocks.append(_block("failures", "Failures, by cause", listed, more))
        return tag("div.endings", blocks) if blocks else None

    def _groups(self, groups: Sequence[trial_endings.Group]) -> Html:
        return tag("ul.groups", map(self._group, groups))

    def _group(self, group: trial_endings.Group) -> Html:
        first, *others = map(self._trial, group.trials[:_MOST_TRIALS_NAMED])
        named = [first, *([", ", other] for other in others)]
        more = ", …" * (len(group.trials) > len(named))
        return tag(
            "li",
            tag("span.size", _glyph(group.state), f"{len(group.trials):,}"),
            tag("span.what", _clipped(group.text)),
            tag("span.who", "trial " if len(named) == 1 else "trials ", named, more),
        )

    def _trial(self, trial: TrialView) -> Html:
        number = str(trial.number)
        if not self._links:
            return tag("span", number)
        return tag("button.trial", number, data_trial=number, aria_label=f"trial {number}")


def _tile(kind: str, title: str, figure: str, detail: Content) -> Html:
    parts = (tag("div.title", title), tag("div.figure", figure), tag("div.detail", detail))
    return tag(f"div.tile.{kind}", parts)


def _block(kind: str, title: str, *content: Content) -> Html:
    return tag(f"div.block.{kind}", tag("h2", title), content)


def _table(header: Sequence[str], rows: Content) -> Html:
    head = tag("thead", tag("tr", (tag("th", _clipped(name)) for name in header)))
    return tag("div.scroll", tag("table", head, tag("tbody", rows)), tabindex=0)


def _parameters(trial: TrialView) -> Html:
    rows = [
        tag("tr", tag("th", _clipped(name)), tag("td", _clipped(show(value))))
        for name, value in trial.params.items()
    ]
    if not rows:
        return tag("p", "It has none.")
    return tag("div.scroll", tag("table.pairs", tag("tbody", rows)), tabindex=0)


def _setting(name: str, trial: TrialView, before: TrialView) -> Html:
    """Return a cell with a parameter's value, and an arrow if a fork moved it."""
    value, old = trial.params.get(name, ""), before.params.get(name)
    arrow = None
    if isinstance(value, int | float) and isinstance(old, int | float) and value != old:
        arrow = tag("span.move", " ↑" if value > old else " ↓")
    return tag("td", _clipped(short(value)), arrow)


def _glyph(state: TrialState) -> Html:
    look = STATE_STYLES[state]
    return tag("span.glyph", look.glyph, style=f"color: {look.colour}", aria_hidden="true")


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
