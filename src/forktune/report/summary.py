"""The summary in HTML: the top of the page, and all that a notebook shows. It needs no extra."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from forktune.core import lookup
from forktune.core.errors import NoResultError
from forktune.core.records import TrialView
from forktune.core.sizes import show_size
from forktune.core.states import TrialState
from forktune.core.wording import count, printable, show, show_values
from forktune.diagnostics.advice import advise
from forktune.report import trial_endings
from forktune.report.context import ReportContext, evenly_spaced, without_folders
from forktune.report.drawing import STATE_STYLES
from forktune.report.markup import Content, Html, asset, tag
from forktune.report.run_status import run_status
from forktune.report.shortening import told_apart
from forktune.results.baseline import gain_over_baseline
from forktune.results.explain import caveats
from forktune.results.facts import names_in
from forktune.results.failures import failures, in_common, place_of, shared_error
from forktune.results.text import plural, short
from forktune.sizes.forecast import rows_of

_MOST_CAUSES = 8
_MOST_TRIALS_NAMED, _MOST_FAILURES_NAMED = 4, 40
_MOST_FRONT_ROWS = 50
_MOST_COLUMNS = 24
_LONGEST_TEXT = 240


def notebook_html(context: ReportContext) -> str:
    """Return the summary with its heading and styles, as a notebook shows it."""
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
        blocks = tag(
            "div.blocks", self._forecast(), self._answer(), self._endings(), self._failures()
        )
        return tag("div.summary", run_status(self._context), tiles, self._advice(), blocks)

    def _advice(self) -> Html | None:
        findings = [
            tag("p", each.evidence, " ", tag("span.remedy", each.advice))
            for each in advise(self._view)
        ]
        return _block("advice", "Advice", findings) if findings else None

    def _best_tile(self) -> Html:
        context = self._context
        if not context.leaders:
            why = "no trial is complete" if context.several else "no trial has a value"
            why = "no trial is feasible" if self._view.has_constraints else why
            return _tile("none", "Pareto front" if context.several else "Best value", "none", why)
        if context.several:
            of = f"of {len(self._view.by_state[TrialState.COMPLETE]):,} complete"
            return _tile("best", "Pareto front", count(len(context.leaders), "trial"), of)
        [best] = context.leaders
        step, unit = context.scored_step(best), self._view.unit
        title, where = "Best value", None
        if self._view.scores_by_peak or step != context.reached(best):
            where = f", at {unit} {step}" if best.curve else None
        elif best.state is not TrialState.COMPLETE:
            title, where = "Best so far", f", {context.state_of(best)} at {unit} {step}"
        value = show_values(context.scores[best.number])
        return _tile("best", title, value, ["trial ", self._trial(best), where])

    def _trials_tile(self) -> Html:
        sizes = {state.value: len(trials) for state, trials in self._view.by_state.items()}
        sizes["interrupted"] = len(self._context.interrupted)
        sizes["running"] -= sizes["interrupted"]
        states = [
            tag("span.count", _glyph(state), f"{sizes[state]:,} {state} ")
            for state in sorted(sizes, key=lambda state: state != "complete")
            if sizes[state] > 0
        ]
        if infeasible := sum(not self._context.is_feasible(trial) for trial in self._view.trials):
            states.append(tag("span.count", f"({infeasible:,} infeasible)"))
        if discarded := self._view.discarded:
            states.append(tag("span.count", f"({discarded:,} discarded, and not drawn)"))
        return _tile("trials", "Trials", f"{len(self._view.trials):,}", states or "none yet")

    def _cost_tiles(self) -> Iterator[Html]:
        view, units = self._view, plural(self._view.unit)
        title = units[0].upper() + units[1:]
        budget = f"of a budget of {view.plan.budget:,}" if view.plan.budget else "by all trials"
        yield _tile("spent", f"{title} spent", f"{view.steps_spent:,}", budget)
        if saved := trial_endings.steps_saved(self._context):
            share = f"{saved / (saved + view.steps_spent):.0%} of the full cost"
            yield _tile("saved", f"{title} saved", f"{saved:,}", share)
        if view.has_stated_costs or view.plan.max_cost:
            most = view.plan.max_cost
            limit = f"of a max_cost of {most:,g}" if most else "in the reports' own unit"
            yield _tile("cost", "Cost", f"{view.cost_spent:,.6g}", limit)
        elif view.seconds_spent >= 1:
            time = str(timedelta(seconds=round(view.seconds_spent)))
            yield _tile("cost", "Training time", time, "summed over workers")
        if view.forks:
            inherited = (
                f"inherited {count(trial_endings.steps_inherited(self._context), view.unit)}"
            )
            yield _tile("forks", "Forks", f"{view.forks:,}", inherited)

    def _forecast(self) -> Html | None:
        if not self._view.settings.any_size:
            return None
        from forktune.report.figures.sizes import outlook_of

        try:
            forecast = outlook_of(self._view).forecast
        except NoResultError:
            return None
        header, *rows = rows_of(forecast)
        cells = (tag("tr", (tag("td", _clipped(cell)) for cell in row)) for row in rows)
        return _block(
            "forecast", f"The forecast for {show_size(forecast.size)}", _table(header, cells)
        )

    def _answer(self) -> Html | None:
        if not (leaders := self._context.leaders):
            return None
        if self._context.several:
            return self._front(leaders)
        [best] = leaders
        line, gain = lookup.training_line(self._view, best), gain_over_baseline(self._view)
        if len(line) > 1:
            title, table = "The schedule that trained the winner", self._schedule(line)
        else:
            title, table = "The winner's parameters", _parameters(best)
        if best.size:
            title, table = f"The best trial at {show_size(best.size)}", _parameters(best)
        notes = (self._unforked(line), self._seeds(best), gain and tag("p.gain", gain))
        return _block("answer", title, self._descent(best), table, self._result(best), notes)

    def _result(self, best: TrialView) -> Iterator[Html]:
        result = self._context.result(best)
        where = "" if result.step is None else f" at {self._view.unit} {result.step}"
        for kind, named in {"Metrics": result.metrics, "Constraints": result.constraints}.items():
            if listed := ", ".join(f"{name} = {short(value)}" for name, value in named.items()):
                yield tag("p.scored", f"{kind}{where}: {_clipped(listed)}")
        for text in caveats(result.unknown_constraints, result.is_outdated):
            yield tag("p.caveat", text)

    def _unforked(self, line: Sequence[TrialView]) -> Html | None:
        """Set the winner against its first ancestor, if that trained as far with no fork."""
        root, best, reached = line[0], line[-1], self._context.reached
        if root is best or reached(root) < reached(best) or root.number not in self._context.scores:
            return None
        before, after = (show_values(self._context.scores[each.number]) for each in (root, best))
        text = f" trained on with no fork, and scored {before} against the schedule's {after}."
        return tag("p.unforked", "Trial ", self._trial(root), text)

    def _descent(self, best: TrialView) -> Html | None:
        first, *heirs = lookup.lineage(self._view, best)
        chain = ([" → ", self._trial(heir)] for heir in heirs)
        return tag("p.descent", "Lineage: ", self._trial(first), chain) if heirs else None

    def _seeds(self, best: TrialView) -> Html | None:
        scores = self._context.result(best).replicate_values
        listed = ", ".join(show_values(score) for score in scores if score)
        return tag("p.seeds", f"On each seed: {listed}") if best.is_fan else None

    def _schedule(self, line: Sequence[TrialView]) -> Html:
        names = names_in(trial.params for trial in line)[:_MOST_COLUMNS]
        rows = (
            tag(
                "tr",
                tag("td", self._trial(trial)),
                tag("td", f"{trial.start_step:,}"),
                (_setting(self._context, name, trial, before) for name in names),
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
                (_setting(self._context, name, trial, trial) for name in names),
            )
            for trial in shown
        )
        objectives = [f"objective {index}" for index in range(len(self._view.directions))]
        some = f" ({len(shown)} of {len(leaders):,})" * (len(shown) < len(leaders))
        table = _table(["trial", *objectives, *names], rows)
        which = "feasible trials" if self._view.has_constraints else "trials"
        return _block("answer", f"The {which} that no other beats{some}", table)

    def _endings(self) -> Html | None:
        if not (stops := trial_endings.stops(self._context)):
            return None
        last = max(stops, key=lambda group: len(group.trials)).trials[-1]
        reason = _clipped(last.reason or "")
        example = tag(
            "p.example", "For example, trial ", self._trial(last), f", when it stopped: {reason}"
        )
        block = _block("stops", "Why the others stopped", self._groups(stops), example)
        return tag("div.endings", block)

    def _failures(self) -> Html | None:
        groups = sorted(enumerate(failures(self._view), 1), key=lambda pair: -len(pair[1]))
        rest = sum(len(group) for _, group in groups[_MOST_CAUSES:])
        more = tag("p", f"And {rest:,} of other causes.") if rest else None
        errors = {n: without_folders(shared_error(group)) for n, group in groups[:_MOST_CAUSES]}
        labels = told_apart(errors.values(), _LONGEST_TEXT)
        listed = [self._failure(n, group, labels[errors[n]]) for n, group in groups[:_MOST_CAUSES]]
        return _block("failures.wide", "Failures, by cause", listed, more) if listed else None

    def _failure(self, number: int, group: list[TrialView], error: str) -> Html:
        failure = group[0].failure
        assert failure is not None
        shown = group[:_MOST_FAILURES_NAMED]
        named = [[", " if place else "", self._trial(trial)] for place, trial in enumerate(shown)]
        # In full, since a parameter or a metric may be called "failure" too.
        test = f"trial.failure = {number}"
        listing = tag("button.trial", "List them in the table", data_filter=test)
        alike = [tag("p.common", f"All have {each}.") for each in in_common(self._view, group)]
        lines = without_folders(group[0].reason or "").split("\n")
        return tag(
            "details",
            tag(
                "summary",
                tag("span.size", f"{len(group):,}"),
                tag("span.what", error),
                tag("span.where", _clipped(place_of(failure))),
            ),
            alike,
            tag(
                "p.who",
                "Trial " if len(named) == 1 else "Trials ",
                named,
                ", … " if len(shown) < len(group) else ". ",
                listing if self._links else None,
            ),
            tag("pre.scroll", ([line, Html("\n")] for line in lines), tabindex=0),
            data_key=number,
        )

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


def _setting(context: ReportContext, name: str, trial: TrialView, before: TrialView) -> Html:
    """Return a cell with a parameter's value, and an arrow if a fork moved it."""
    value, old = trial.params.get(name, ""), before.params.get(name)
    arrow = None
    if isinstance(value, int | float) and isinstance(old, int | float) and value != old:
        arrow = tag("span.move", " ↑" if value > old else " ↓")
    return tag("td", context.setting(name, value)[1], arrow, title=printable(short(value)))


def _glyph(state: str) -> Html:
    look = STATE_STYLES[state]
    return tag("span.glyph", look.glyph, style=f"color: {look.colour}", aria_hidden="true")


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
