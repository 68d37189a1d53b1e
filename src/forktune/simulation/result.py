"""The result of a simulation, compared with what was recorded."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from forktune.core.aggregate import mean
from forktune.core.ranking import best_of, rank_key
from forktune.core.records import violation_of
from forktune.core.settings import INSTANCE
from forktune.core.states import TrialState
from forktune.core.wording import count, printable, show
from forktune.simulation.recording import Recording, Run
from forktune.study import Study, driver_of

_MOST_NAMED = 8


class Tick(NamedTuple):
    """A report, with the clock and the steps spent so far. `step` is None if there was no curve."""

    time: float
    steps: int
    trial: int
    step: int | None


class Best(NamedTuple):
    """The run that wins, by its number in the source, and its value in the first objective."""

    run: int
    value: float


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """The result of `simulate`. Printing it gives the answer in a few lines.

    `cut_short` has each run that the scheduler would have trained past the end of its record,
    with the step at which that ends. If there are any, the true cost is higher and the true best
    may be better. `study` is the simulated study, in memory, and `runs` each of its trials' run.
    """

    steps: int
    time: float
    resumes: int
    best: Best | None
    recorded_steps: int
    recorded_best: Best | None
    cut_short: dict[int, int]
    forks_left_out: int
    runs: list[int] = field(repr=False)
    ticks: list[Tick] = field(repr=False)
    study: Study = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        unit, change = self.study.unit, self.steps / max(self.recorded_steps, 1) - 1
        verdict = f"{abs(change):.0%} {'more' if change > 0 else 'less'}"
        yield f"Recorded:  {count(self.recorded_steps, unit)}; {_best_text(self.recorded_best)}."
        yield f"Simulated: {count(self.steps, unit)} ({verdict}); {_best_text(self.best)}."
        yield (
            f"It ran {count(len(self.runs), 'trial')}, with {count(self.resumes, 'resume')}, in "
            f"the time of {count(round(self.time), unit)}."
        )
        if self.cut_short:
            named = [f"{run} at {step}" for run, step in sorted(self.cut_short.items())]
            listed = ", ".join(named[:_MOST_NAMED]) + ", ..." * (len(named) > _MOST_NAMED)
            yield (
                f"Too early to tell for {count(len(named), 'run')}: it would have trained past "
                f"the end of the record (run {listed}). So it would cost more, and might find "
                "better."
            )
        if self.forks_left_out:
            yield f"Left out: {count(self.forks_left_out, 'fork')}, whose curves began midway."


def summarize(
    study: Study,
    recording: Recording,
    runs: Sequence[Run],
    ticks: list[Tick],
    cut_short: dict[int, int],
    resumes: int,
) -> Simulation:
    with driver_of(study).reading() as view:
        scored = (t for t in view.trials if t.state is TrialState.COMPLETE or t.peak)
        finals = {runs[t.number].name: view.score(t) for t in scored if t.counts and t.feasible}
    return Simulation(
        steps=ticks[-1].steps if ticks else 0,
        time=ticks[-1].time if ticks else 0,
        resumes=resumes,
        best=_best(recording, finals),
        recorded_steps=sum(recording.steps_in(run) or 1 for run in recording.runs),
        recorded_best=_best(
            recording, {run.name: _final_values(recording, run) for run in recording.runs}
        ),
        cut_short=cut_short,
        forks_left_out=recording.forks_left_out,
        runs=[run.name for run in runs],
        ticks=ticks,
        study=study,
    )


def _final_values(recording: Recording, run: Run) -> tuple[float, ...] | None:
    if violation_of(run.constraints):
        return None
    if run.ending:
        return run.final_values
    if recording.score == "best" and run.points:
        reported = (point.values for point in run.points)
        return best_of(reported, recording.directions[0])
    if recording.steps_in(run) < recording.horizon:
        return None
    if recording.unit == INSTANCE:
        return (mean([point.values[0] for point in run.points[: recording.horizon]]),)
    return next(point.values for point in run.points if point.step >= recording.horizon)


def _best(recording: Recording, finals: Mapping[int, tuple[float, ...] | None]) -> Best | None:
    found = [Best(run, v[0]) for run, v in finals.items() if v and not math.isnan(v[0])]
    return min(
        found, key=lambda b: (rank_key(b.value, recording.directions[0]), b.run), default=None
    )


def _best_text(best: Best | None) -> str:
    return f"best {show(best.value)}, by run {best.run}" if best else "no run is fully trained"
