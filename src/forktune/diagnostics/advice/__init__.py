"""`Study.advise`: what a study shows about its own set-up. Each check is silent when unsure."""

from forktune.core.direction import doubt_about_direction
from forktune.core.view import StudyView
from forktune.diagnostics.advice.finding import Finding
from forktune.diagnostics.warning import silenced

__all__ = ["Finding", "advise"]

_FEWEST_TRIALS = 5


def advise(view: StudyView) -> list[Finding]:
    """Return the findings, those that most call for action first."""
    from forktune.diagnostics import rehearsal

    known = list(rehearsal.findings(view))
    if len(view.sources) > 1 and not view.settings.any_size:
        from forktune.diagnostics.advice.sizes import moving_optimum

        known += moving_optimum(view)
    return [finding for finding in known if finding.kind not in silenced()] + _from_the_results(
        view
    )


def _from_the_results(view: StudyView) -> list[Finding]:
    # The checks compare trials with each other. With sizes, the forecast says what to change.
    if len(view.trials) < _FEWEST_TRIALS or view.settings.any_size:
        return []
    if (doubt := doubt_about_direction(view)) and "direction" not in silenced():
        evidence_text, _, advice = doubt.partition(". ")
        return [Finding("direction", f"{evidence_text}.", advice)]  # All else would be upside down.
    from forktune.diagnostics.advice import curves, failures, parameters, progress
    from forktune.diagnostics.advice.evidence import Evidence
    from forktune.numerics.arrays import default_float_errors

    checks = (
        failures.regions,
        parameters.bounds,
        curves.overfitting,
        curves.still_improving,
        curves.misleading_start,
        progress.lead_within_noise,
        parameters.without_effect,
        progress.more_budget,
    )
    with default_float_errors():
        evidence = Evidence(view)
        usable = checks if len(view.directions) == 1 else checks[:1]
        found = [finding for check in usable for finding in check(evidence)]
    return [finding for finding in found if finding.kind not in silenced()]
