"""Folding the events about the study as a whole."""

from forktune.core import events
from forktune.core.decisions import Spawn
from forktune.core.fold import rehearsal, scores, sizes
from forktune.core.view import StudyView


def configured(view: StudyView, event: events.Configured) -> None:
    if (
        view.position
        and event.settings.scheduler != view.settings.scheduler
        and not event.keeps_state
    ):
        view.scheduler_state = None
    if view.position and event.settings.horizon != view.horizon:
        sizes.pin_cooling_trials(view)
    is_turned = view.position and event.settings.directions != view.directions
    view.settings, view.boundary_position = event.settings, view.position + 1
    if is_turned:
        scores.rescore(view)


def planned(view: StudyView, event: events.Planned) -> None:
    if event.limits.trials != view.plan.trials:
        view.boundary_position = view.position + 1
    view.plan = event.limits


def run_began(view: StudyView, event: events.RunBegan) -> None:
    rehearsal.forgive(view, event.code)
    view.code = event.code


def computed(view: StudyView, event: events.Computed) -> None:
    view.last_computed = event


def state_kept(view: StudyView, event: events.StateKept) -> None:
    view.scheduler_state = state = event.state
    if state and state.trial is not None and state.trial < len(view.trials):
        view.trials[state.trial].memo = state


def commanded(view: StudyView, event: events.Commanded) -> None:
    view.forks_refused += bool(event.overruled) and isinstance(event.command, Spawn)


def learnt(view: StudyView, event: events.Learnt) -> None:
    view.sources.append(event.source)
    view.boundary_position = view.position + 1
