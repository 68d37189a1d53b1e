"""Folding the rehearsal, and the parameters that forks may no longer change."""

from msgspec.structs import replace

from forktune.core import events
from forktune.core.decisions import Prune
from forktune.core.records import Attempt, AttemptId
from forktune.core.settings import CodeVersion
from forktune.core.view import StudyView

_SIDE_RUN_IS_OVER = Prune("It was a rehearsal of resuming, and is over.")


def stretch_chosen(view: StudyView, event: events.StretchChosen) -> None:
    view.rehearsal.stretch, view.rehearsal.side_runs = event, []


def side_run_began(view: StudyView, event: events.SideRunBegan) -> None:
    rehearsal, stretch = view.rehearsal, view.rehearsal.stretch
    assert stretch is not None
    attempt_id = AttemptId(stretch.trial, view.settings.replicates, len(rehearsal.attempts))
    start = stretch.step if stretch.checkpoint else 0
    attempt = Attempt(attempt_id, event.owner, start, event.checkpoint)
    attempt.worker, attempt.started_at = event.worker, view.time
    rehearsal.attempts.append(attempt)
    view.open_attempts[attempt_id], view.claims[event.token] = attempt, attempt_id
    view.steps_spent += event.steps


def side_run_ended(view: StudyView, event: events.SideRunEnded) -> None:
    attempt = view.rehearsal.attempts[-1]
    del view.open_attempts[attempt.id]
    attempt.open, attempt.decision, attempt.ended_at = False, _SIDE_RUN_IS_OVER, view.time
    view.rehearsal.side_runs.append(event)
    view.seconds_spent += event.seconds
    view.cost_spent += event.cost


def rehearsed(view: StudyView, event: events.Rehearsed) -> None:
    rehearsal = view.rehearsal
    rehearsal.verdict, rehearsal.judged, rehearsal.stretch = event, rehearsal.stretch, None
    rehearsal.verdicts.append(event)
    for number in event.afresh:
        replicas = view.trials[number].replicas
        rehearsal.afresh[number] = tuple(len(replica.attempts) for replica in replicas)


def frozen(view: StudyView, event: events.Frozen) -> None:
    view.freezes.append(event)
    view.frozen |= dict.fromkeys(event.names, event.reason)
    for child in map(view.trials.__getitem__, event.corrected):
        assert child.origin is not None
        donor, mutation = view.trials[child.origin.parent], child.origin.mutation
        child.params |= {name: donor.params[name] for name in event.names if name in donor.params}
        kept = {name: value for name, value in mutation.items() if name not in event.names}
        child.origin = replace(child.origin, mutation=kept)
        view.touch(child)


def forgive(view: StudyView, code: CodeVersion) -> None:
    """Forget what was held against the objective, if `code` is another version of it."""
    if code.differs_from(view.code):
        rehearsal, view.frozen = view.rehearsal, {}
        rehearsal.stretch = None
        if rehearsal.verdict and rehearsal.verdict.outcome in ("unfaithful", "unknown"):
            rehearsal.verdict = None
