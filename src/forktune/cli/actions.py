"""Steering a study, and saying what came of it. The commands and the dashboard both use these."""

from collections.abc import Mapping, Sequence

from forktune.core.checks import Scalar, number_or_text
from forktune.core.errors import InvalidArgumentError
from forktune.core.lookup import numbered
from forktune.core.space import Numeric, Space
from forktune.core.wording import show_trials
from forktune.report.dashboard.action import Action, Outcome
from forktune.results.masking import Mask
from forktune.study import Study, driver_of, load


def stop(study: Study, trial: int | None) -> str:
    study.stop(trial)
    if trial is None:
        return "Live runs will save and end at their trials' next reports."
    return f"Stopped trial {trial}. Resume it to have it go on."


def resume(study: Study, trial: int) -> str:
    study.resume(trial)
    restarts = not any(study.lineage(trial)[-1].checkpoints)
    again = " It has no checkpoint, so it starts again." * restarts
    return f"Trial {trial} is first in line.{again}"


def discard(study: Study, trials: Sequence[int], reason: str | None) -> str:
    numbers = study.discard(trials, reason)
    return f"Discarded {show_trials(numbers)}." if numbers else "They were discarded already."


def restore(study: Study, trials: Sequence[int]) -> str:
    numbers = study.restore(trials)
    return f"Restored {show_trials(numbers)}." if numbers else "They were not discarded."


def fork(
    study: Study, trial: int, changes: Mapping[str, str], step: int | None, *, again: bool = False
) -> Outcome:
    with driver_of(study).reading() as view:
        spaces, known = dict(numbered(view, trial).spaces), len(view.trials)
    params = {name: _value(text, spaces.get(name)) for name, text in changes.items()}
    child = study.lineage(study.fork(trial, params, step=step, again=again))[-1]
    if child.number < known:
        message = (
            f"That fork exists already, as trial {child.number}, and is {child.state}. "
            "`forktune fork --again` makes another."
        )
    else:
        start = f"{study.unit} {child.start_step} of trial {trial}"
        message = f"Trial {child.number} starts from {start}, when a run has a worker."
    return Outcome(message, child.number)


def steer(storage: str, action: Action) -> Outcome:
    """Carry out what a page asked for. A refusal is masked, as all that a page shows is."""
    with load(action.study, storage) as study:
        if driver_of(study).settings.uid != action.uid:
            raise InvalidArgumentError("The study was replaced by another of its name. Look again.")
        try:
            return _carry_out(study, action)
        except InvalidArgumentError as error:
            with driver_of(study).reading() as view:
                raise InvalidArgumentError(Mask.of(view)(str(error))) from None


def _carry_out(study: Study, action: Action) -> Outcome:
    match action.verb, action.trial:
        case "stop", trial:
            return Outcome(stop(study, trial))
        case "resume", int(trial):
            return Outcome(resume(study, trial))
        case "discard", int(trial):
            return Outcome(discard(study, [trial], action.reason))
        case "restore", int(trial):
            return Outcome(restore(study, [trial]))
        case "fork", int(trial):
            return fork(study, trial, action.changes, action.step)
    raise InvalidArgumentError(f"Say which trial to {action.verb}.")


def _value(text: str, space: Space | None) -> Scalar:
    if space and not isinstance(space, Numeric):
        for option in space.options:
            if text == option or (
                not isinstance(option, str) and text.lower() == str(option).lower()
            ):
                return option
    return number_or_text(text)
