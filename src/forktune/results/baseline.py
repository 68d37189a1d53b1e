"""What is said about a study's result, after a run and by `forktune best`."""

from forktune.core import standings
from forktune.core.result import result_of
from forktune.core.sizes import show_size
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show


def gain_over_baseline(view: StudyView) -> str | None:
    """Return what tuning gained over the defaults, if the study has tried them.

    With sizes, return instead a reminder that the best trial is not the answer.
    """
    if target := view.settings.target:
        if not (best := standings.best(view)) or best.size == target:
            return None
        return (
            f"That trial is the best at {show_size(best.size)}. For the values at the target, call "
            "study.extrapolate(), or run `forktune extrapolate`."
        )
    if view.baseline is None or len(view.directions) > 1 or not (best := standings.best(view)):
        return None
    if not (baseline := view.trials[view.baseline]).has_defaults or baseline.size != best.size:
        return None
    results = [result_of(view, trial) for trial in (baseline, best)]
    name = f"the defaults (trial {baseline.number})"
    if baseline is best:
        return f"Nothing has beaten {name}."
    if not results[0].feasible:
        return f"The constraints are not met by {name}."
    if not baseline.counts or baseline.state is not TrialState.COMPLETE:
        state = "discarded" if baseline.discarded else baseline.state
        return f"There is no gain to state over {name}: that trial is {state}."
    if baseline.code and baseline.code.differs_from(best.code):
        return f"There is no gain to state over {name}: another version of the objective scored it."
    before, after = ((result.values or ())[0] for result in results)
    return (
        f"Tuning gained {show(abs(after - before))} over {name}: {show(before)} to {show(after)}."
    )
