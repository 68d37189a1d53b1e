"""Comparing the checkpoints that exist with those that the log names."""

from collections.abc import Iterable, Mapping
from pathlib import PurePath

from forktune.checkpoints.store import folder_of
from forktune.core.events import Checkpoint, Ended, Event, Forked, Reported, SideRunBegan, Started
from forktune.core.records import AttemptId
from forktune.core.view import StudyView


def find(view: StudyView, stored: Mapping[str, AttemptId]) -> list[str]:
    """What the log does not name, and no running attempt can still report."""
    in_use = {folder_of(ref) for ref in (*view.managed, *view.missing)}
    ended = {
        folder: attempt
        for folder, attempt in stored.items()
        if attempt not in view.open_attempts and view.knows(attempt)
    }
    spent = (_spent_files(view, ended[folder], folder) for folder in ended.keys() & in_use)
    return [*(ended.keys() - in_use), *(ref for refs in spent for ref in refs)]


def needed_to_start(events: Iterable[Event]) -> list[str]:
    """The managed checkpoints that these events start work from."""
    found: list[Checkpoint] = []
    for event in events:
        if type(event) is Forked:
            found += event.checkpoints
        elif isinstance(event, Started | SideRunBegan) and event.checkpoint:
            found.append(event.checkpoint)
    return [checkpoint.ref for checkpoint in found if checkpoint.managed]


def may_free_a_checkpoint(event: Event) -> bool:
    # The user's own requests free none, and may come from a process that lacks the scheduler.
    return (isinstance(event, Ended) and not event.by_user) or (
        isinstance(event, Reported) and event.checkpoint is not None
    )


def _spent_files(view: StudyView, attempt: AttemptId, folder: str) -> list[str]:
    """The discarded references in a program's folder, unless one holds or lies in a live one."""
    recorded = view.trials[attempt.trial].replicas[attempt.replicate].step_of_ref
    paths = {ref: PurePath(ref) for ref in recorded if folder_of(ref) == folder}
    live = [path for ref, path in paths.items() if ref in view.managed or ref in view.missing]
    return [
        ref
        for ref, path in paths.items()
        if not any(path.is_relative_to(kept) or kept.is_relative_to(path) for kept in live)
    ]
