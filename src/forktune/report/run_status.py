"""The strip at the top of the summary: how far the run is, or when and why it ended."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

from forktune.core.runs import RunRecord
from forktune.core.scheduler import capabilities_of
from forktune.core.wording import count, show_trials
from forktune.report.context import ReportContext
from forktune.report.markup import Content, Html, tag
from forktune.results.run_progress import remaining, shares_done
from forktune.schedulers.nop import NopScheduler

_FAULTS = ("failures", "error", "direction")


def run_status(context: ReportContext) -> Html | None:
    view = context.view
    if context.live_runs:
        return _running(context, context.live_runs[-1])
    last = view.last_run
    is_latest_dead = any(
        last is None or (run.began_at or 0) > (last.ended_at or 0) for run in view.runs.values()
    )
    if context.interrupted or is_latest_dead:
        whose = f" of {show_trials(sorted(context.interrupted))}" if context.interrupted else ""
        text = f"The run{whose} died or fell silent. Run the study again to go on."
        return _strip("alarm", "Interrupted", None, text)
    if last is None:
        return None
    when = None
    if last.began_at and last.ended_at:
        when = [_moment(last.ended_at), f", after {_duration(last.ended_at - last.began_at)}"]
    kind = "alarm" if last.stopped_by in _FAULTS else "ended"
    return _strip(kind, "Ended", when, context.mask(last.reason or ""))


def _running(context: ReportContext, run: RunRecord) -> Html:
    now = time.time()
    seconds = max(now - (run.began_at or now), 0)
    shares = shares_done(context.view, run.limits, seconds, context.scheduler)
    share = max(shares.values(), default=None)
    bar = None if share is None else tag("progress", value=f"{share:.3f}", aria_label="Done")
    detail = " · ".join(_used(context, run, seconds))
    if (run.limits.stops_seen or 0) < context.view.stop_requests:
        return _strip("going", "Stopping", "as each trial saves at its next report", detail, bar)
    when = [] if share is None else [f"{int(100 * share)}%"]
    if (left := remaining(run, shares, seconds)) and left.seconds >= 1:
        when.append(f"{_how_sure(context, left.limit)} {_duration(left.seconds)} left")
    elif left:
        when.append("finishing")
    return _strip("going", "Running", ", ".join(when), detail, bar)


def _how_sure(context: ReportContext, limit: str) -> str:
    if limit == "timeout":
        return "at most"
    # Nobody knows how many of the trials to come will be trained on.
    scheduler = context.scheduler
    trains_all = isinstance(scheduler, NopScheduler) or (
        scheduler and capabilities_of(scheduler).needs_trials
    )
    return "about" if trains_all or limit != "trials" else "very roughly"


def _used(context: ReportContext, run: RunRecord, seconds: float) -> Iterator[str]:
    view, limits = context.view, run.limits
    if limits.trials:
        yield f"{min(view.roots, limits.trials):,} of {count(limits.trials, 'trial')} started"
    if limits.budget:
        yield f"{view.steps_spent:,} of {count(limits.budget, view.unit)}"
    if limits.max_cost:
        yield f"cost {view.cost_spent:,.4g} of {limits.max_cost:,g}"
    of = f"of a timeout of {_duration(limits.timeout)}" if limits.timeout else "so far"
    yield f"{_duration(seconds)} {of}"
    if run.patience:
        yield f"ends once {count(run.patience, 'full trial')} gain nothing"
    if len(context.live_runs) > 1:
        yield f"the latest of {len(context.live_runs)} live runs"


def _strip(kind: str, state: str, when: Content, detail: str, bar: Html | None = None) -> Html:
    head = tag("p", tag("strong", state), " ", tag("span.when", when))
    return tag(f"div.block.run.{kind}", head, tag("p.detail", detail), bar)


def _moment(seconds: float) -> Html:
    """The page's script puts it in the reader's own time zone."""
    moment = datetime.fromtimestamp(round(seconds), UTC)
    return tag("time", f"{moment:%Y-%m-%d %H:%M} UTC", datetime=moment.isoformat())


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 1 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours / 24:.1f} days"
    return " ".join([f"{hours} h"] * bool(hours) + [f"{minutes} min"] * bool(minutes))
