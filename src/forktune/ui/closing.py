"""What is said about a study's result, after a run and by `forktune best`."""

from forktune.core import standings
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import show


def gain_over_baseline(view: StudyView) -> str | None:
    """Return what tuning gained over the defaults, if the study has tried them."""
    if view.baseline is None or len(view.directions) > 1 or not (best := standings.best(view)):
        return None
    baseline = view.trials[view.baseline]
    name = f"the defaults (trial {baseline.number})"
    if baseline is best:
        return f"Nothing has beaten {name}."
    if not baseline.feasible:
        return f"The constraints are not met by {name}."
    if not baseline.counts or baseline.state is not TrialState.COMPLETE:
        state = "discarded" if baseline.discarded else baseline.state
        return f"There is no gain to state over {name}: that trial is {state}."
    before, after = ((view.score(trial) or ())[0] for trial in (baseline, best))
    return (
        f"Tuning gained {show(abs(after - before))} over {name}: {show(before)} to {show(after)}."
    )
