"""`simulate`: replaying recorded curves under another scheduler, on a virtual clock."""

import heapq
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.errors import InvalidArgumentError, NotReady
from forktune.core.records import TrialView
from forktune.core.sampler import Sampler
from forktune.core.scheduler import Scheduler, capabilities_of
from forktune.core.settings import INSTANCE
from forktune.core.space import Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.driver.opening import instance
from forktune.simulation.recording import Recording, Run
from forktune.simulation.result import Simulation, Tick, summarize
from forktune.simulation.table import CurveTable
from forktune.study import Study, driver_of
from forktune.trial import Trial

if TYPE_CHECKING:
    from forktune.simulation.matching import Matcher


def simulate(
    source: Study | CurveTable,
    scheduler: Scheduler,
    *,
    sampler: Sampler | None = None,
    workers: int = 1,
    trials: int | None = None,
    budget: int | None = None,
    resume_cost: float = 0,
    checkpoints: bool = True,
    seed: int = 0,
) -> Simulation:
    """Return what `scheduler` would have done with the recorded runs. `source` is only read.

    Trials are the recorded runs, in their order. With a `sampler`, each trial is instead the
    nearest run to its draw that no earlier trial got. A step takes one unit of time, and a resume
    `resume_cost`. Without `checkpoints`, no trial can pause.

    >>> import forktune as ft
    >>> table = ft.CurveTable([[floor + 1 / step for step in range(1, 10)] for floor in range(9)])
    >>> result = ft.simulate(table, ft.AshaPruner())
    >>> result.steps, result.recorded_steps, result.best == result.recorded_best
    (17, 81, True)
    """
    recording = _recording_of(source)
    scheduler = instance("scheduler", scheduler, Scheduler)
    if capabilities_of(scheduler).forks:
        raise InvalidArgumentError(
            f"{type(scheduler).__name__} forks, and no record says how a fork would have trained. "
            "Simulate a scheduler that prunes or pauses."
        )
    trials = checks.optional_whole("trials", trials, minimum=1)
    if sampler is None or (trials is None and budget is None):
        trials = min(trials or len(recording.runs), len(recording.runs))
    study = Study(
        "simulation",
        storage=":memory:",
        direction=recording.directions,
        unit=recording.unit,
        horizon=recording.horizon,
        scheduler=scheduler,
        sampler=_RecordedSampler(recording.runs) if sampler is None else sampler,
        seed=seed,
        score=recording.score,
    )
    simulator = _Simulator(
        study,
        recording,
        matched=sampler is not None,
        resume_cost=checks.finite("resume_cost", resume_cost, minimum=0),
        checkpoints=checks.flag("checkpoints", checkpoints),
    )
    workers = checks.whole("workers", workers, minimum=1, maximum=checks.MAX_WORKERS)
    simulator.run(workers, trials, budget)
    return summarize(
        study, recording, simulator.runs, simulator.ticks, simulator.cut_short, simulator.resumes
    )


def _recording_of(source: object) -> Recording:
    if isinstance(source, Study):
        with driver_of(source).reading() as view:
            return Recording.of_study(view)
    if not isinstance(source, CurveTable):
        raise checks.refuse("source", "a Study or a CurveTable", source)
    return source.__recording__()


def _matcher(recording: Recording) -> "Matcher":
    from forktune.simulation.matching import Matcher  # NumPy is slow to import.

    return Matcher(recording.space, [run.params for run in recording.runs])


class _RecordedSampler(Sampler):
    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs

    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        return self._runs[trial.number].params[name]


@dataclass(order=True)
class _BusyWorker:
    """A simulated worker, with the time of its trial's next report."""

    until: float
    number: int
    trial: Trial


class _Simulator:
    """Asks the study for trials, and reports their recorded values in the order of the clock."""

    def __init__(
        self,
        study: Study,
        recording: Recording,
        *,
        matched: bool,
        resume_cost: float,
        checkpoints: bool,
    ) -> None:
        self._study, self._recording = study, recording
        self._resume_cost, self._checkpoints = resume_cost, checkpoints
        self._matcher = _matcher(recording) if matched else None
        self._busy: list[_BusyWorker] = []
        self._now, self._steps = 0.0, 0
        # By trial: its run, and how many of the run's points it has reported.
        self.runs: list[Run] = []
        self._reported: list[int] = []
        self.ticks: list[Tick] = []
        self.cut_short: dict[int, int] = {}
        self.resumes = 0

    def run(self, workers: int, trials: int | None, budget: int | None) -> None:
        while True:
            while len(self._busy) < workers and (trial := self._ask(trials, budget)):
                self._begin(trial)
            if not self._busy:
                return
            worker = heapq.heappop(self._busy)
            self._now = worker.until
            self._report_next(worker.trial)

    def _ask(self, trials: int | None, budget: int | None) -> Trial | None:
        try:
            return self._study.ask(trials=trials, budget=budget, max_forks=0)
        except NotReady:
            return None

    def _begin(self, trial: Trial) -> None:
        is_resumed = trial.number < len(self.runs)
        if not is_resumed:
            self.runs.append(run := self._choose_run(trial))
            for name, value in run.constraints.items():
                trial.set_constraint(name, value)
            self._reported.append(0)
        self.resumes += is_resumed
        self._train(trial, delay=self._resume_cost * is_resumed)

    def _choose_run(self, trial: Trial) -> Run:
        if self._matcher:
            return self._recording.run_for(
                self._matcher.match(partial(_suggest, trial)), trial.number
            )
        run = self._recording.run_for(trial.number, trial.number)
        for name, space in run.spaces.items():
            # A trial keeps its value when a range changes under it, but no new trial can have it.
            with suppress(InvalidArgumentError):
                space.admit(run.params[name])
                _suggest(trial, name, space)
        return run

    def _train(self, trial: Trial, delay: float = 0) -> None:
        until = self._now + delay + self._steps_to_next_report(trial.number)
        heapq.heappush(self._busy, _BusyWorker(until, trial.number, trial))

    def _steps_to_next_report(self, number: int) -> int:
        """Return the steps to a trial's next report. A run that never reported takes one step."""
        points, done = self.runs[number].points, self._reported[number]
        if done == len(points):
            return int(not points)
        if self._recording.unit == INSTANCE:
            return 1
        return points[done].step - (points[done - 1].step if done else 0)

    def _report_next(self, trial: Trial) -> None:
        number, run = trial.number, self.runs[trial.number]
        self._steps += self._steps_to_next_report(number)
        if (done := self._reported[number]) == len(run.points):
            if not done:
                self.ticks.append(Tick(self._now, self._steps, number, None))
            self._end(trial, run)
            return
        step, values = run.points[done]
        self._reported[number] += 1
        self.ticks.append(Tick(self._now, self._steps, number, step))
        if self._checkpoints:
            trial.record_checkpoint(f"{number}@{step}")
        if trial.report(values if len(values) > 1 else values[0], step).stops:
            return
        if (done + 1 if self._recording.unit == INSTANCE else step) >= self._recording.horizon:
            self._study.tell(trial, run.final_values if run.ending else None)
        else:
            self._train(trial)

    def _end(self, trial: Trial, run: Run) -> None:
        """End a trial whose record has run out before the horizon."""
        if run.ending is TrialState.COMPLETE:
            self._study.tell(trial, run.final_values)
        elif run.ending is TrialState.FAILED:
            self._study.tell(trial, error="The recorded run failed here.")
        else:
            self.cut_short[run.name] = reach = self._recording.steps_in(run)
            trial.prune(f"It would go on, but its record ends at {self._recording.unit} {reach}.")


def _suggest(trial: Trial, name: str, space: Space) -> Scalar:
    suggest = getattr(trial, f"suggest_{type(space).__name__.lower()}")
    value: Scalar = suggest(name, **msgspec.structs.asdict(space))
    return value
