"""`Study.advise`: what a study shows about its own set-up. Each check is silent when unsure."""

from forktune.analysis.advice.finding import Finding
from forktune.core.view import StudyView

__all__ = ["Finding", "advise"]

_FEWEST_TRIALS = 5


def advise(view: StudyView) -> list[Finding]:
    """Return the findings, those that most call for action first."""
    if len(view.trials) < _FEWEST_TRIALS:
        return []
    from forktune.analysis.advice import curves, failures, parameters, progress
    from forktune.analysis.advice.evidence import Evidence
    from forktune.numerics.arrays import default_float_errors

    if len(view.directions) > 1:
        return list(failures.regions(Evidence(view)))
    checks = (
        failures.regions,
        parameters.bounds,
        curves.overfitting,
        curves.still_improving,
        curves.misleading_start,
        progress.lead_within_noise,
        progress.stalled,
        parameters.without_effect,
    )
    with default_float_errors():
        evidence = Evidence(view)
        return [finding for check in checks for finding in check(evidence)]
