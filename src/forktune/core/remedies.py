"""Advice in the terms of whoever wrote the objective: Python's `trial`, or a study file."""

from typing import NamedTuple

from forktune.core.view import StudyView


class Remedies(NamedTuple):
    save: str
    count_from_one: str
    end_at_the_horizon: str
    report: str


_IN_PYTHON = Remedies(
    save="To save one, call trial.attach(), or pass state= to trial.report.",
    count_from_one="Loop over trial.steps(), or report the step plus one.",
    end_at_the_horizon="loop over trial.steps()",
    report="Call trial.report as it trains.",
)
_IN_A_STUDY_FILE = Remedies(
    save=(
        "In the study file, the key checkpoint names what the script saves. It must save at each "
        "step that it prints, and flush what it prints."
    ),
    count_from_one="In the study file, set first_step = 0.",
    end_at_the_horizon="pass {horizon} in command",
    report="In the study file, give metric a group for the step.",
)


def remedies(view: StudyView) -> Remedies:
    return _IN_A_STUDY_FILE if view.code and view.code.is_unchanged else _IN_PYTHON
