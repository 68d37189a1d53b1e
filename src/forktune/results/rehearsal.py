"""What `explain` says of the rehearsal and of frozen parameters."""

from collections.abc import Iterator

from forktune.core.engine.rehearsal import WHY_DISCARDED
from forktune.core.records import TrialView
from forktune.core.view import StudyView


def who_discarded(reason: str | None) -> str:
    return "the rehearsal" if reason and reason.startswith(WHY_DISCARDED) else "the user"


def checks_on(view: StudyView, trial: TrialView) -> Iterator[str]:
    for verdict in view.rehearsal.verdicts:
        if trial.number in verdict.afresh:
            yield f"It could not go on from its checkpoint. {verdict.reason}"
        elif trial.number == verdict.trial:
            yield verdict.reason
    for freeze in view.freezes:
        if trial.number in freeze.corrected:
            yield f"It has its donor's {' and '.join(freeze.names)}. {freeze.reason}"
