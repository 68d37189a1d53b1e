"""Rough searches of invented tasks, and what became of their trials: the forecast's examples."""

import numpy as np
from invented import Task

from forktune.numerics.readings import rungs_below
from forktune.schedulers.auto.field import Field, read

BATCH, SNAPSHOTS = 8, 10
# A search is taken to go on with so many random trials, and this many stand for all of them.
LATER_TRIALS, POPULATION = 50, 200


class Search:
    """Successive halving with random settings, so that the examples suit any sensible policy."""

    def __init__(self, rng):
        self.rng, horizon = rng, round(np.exp(rng.uniform(np.log(4), np.log(100))))
        self.task, self.scores_last = Task(rng, horizon), bool(rng.random() < 0.35)
        self.levels = (*rungs_below(horizon, 6), horizon)
        self.field = Field(self.levels, scores_last=self.scores_last)
        self.size = round(
            np.exp(rng.uniform(np.log(8), np.log(1500 if rng.random() < 0.03 else 200)))
        )
        self.share, self.disorder = rng.uniform(0.25, 0.65), rng.uniform(0, 1)
        self.closes_in, self.held_until = rng.uniform(0, 1), rng.uniform(0, 0.9)
        others = self.task.curves(rng.random((POPULATION, self.task.dimensions)))
        self.others = np.sort(others[:, -1] if self.scores_last else others.min(axis=1))
        # Of every trial that was drawn, some of which are yet to start.
        self.points, self.curves, self.readings, self.ends = [], [], [], []
        self.waiting, self.arrived = [{} for _ in self.levels], [0] * len(self.levels)

    def examples(self):
        """Yield the inputs and the outcomes of a few trials, at a few moments."""
        rng = self.rng
        while self.arrived[0] < self.size:
            trial = self.advance()
            if rng.random() < SNAPSHOTS / 2 / self.size:
                fronts = (sorted(waiting, key=waiting.get)[:5] for waiting in self.waiting)
                chosen = {
                    trial,
                    *(each for front in fronts for each in front if rng.random() < 0.6),
                }
                chosen.update(rng.integers(self.arrived[0], size=2).tolist())
                ends = np.sort(self.ends[: self.arrived[0]])
                for each in (None, *sorted(chosen)):
                    yield [*self.field.inputs(each), *self.outcomes(each, ends)]

    def advance(self):
        is_held = self.arrived[0] < self.held_until * self.size
        for rung in reversed(range(len(self.levels) - (3 if is_held else 1))):
            waiting = self.waiting[rung]
            if waiting and self.arrived[rung + 1] + 1 <= self.share * self.arrived[rung] + 0.5:
                best = sorted(waiting, key=waiting.get)
                trial = best[min(int(self.rng.exponential(self.disorder + 0.01)), len(best) - 1)]
                del waiting[trial]
                return self.train(trial, rung + 1)
        if self.arrived[0] + 1 >= len(self.points):
            self.draw()
        return self.train(self.arrived[0], 0)

    def train(self, trial, rung):
        reading = self.readings[trial][rung]
        self.field.put(trial, self.readings[trial][: rung + 1])
        self.waiting[rung][trial] = reading.loss - self.disorder * reading.gain
        self.arrived[rung] += 1
        return trial

    def draw(self):
        rng, started = self.rng, self.arrived[0]
        points = rng.random((BATCH, self.task.dimensions))
        if started > BATCH:
            leaders = np.array([self.points[n] for n in rng.choice(self.field.leaders(3), BATCH)])
            near = (
                leaders + rng.standard_normal(points.shape) * rng.uniform(0.2, 1.5) / started**0.5
            )
            is_near = rng.random((BATCH, 1)) < self.closes_in
            points = np.where(is_near, np.clip(near, 0, 1), points)
        steps = range(1, self.task.horizon + 1)
        for point, curve in zip(points, self.task.curves(points).tolist(), strict=True):
            self.points.append(point)
            self.curves.append(curve)
            self.readings.append(read(steps, curve, self.levels))
            self.ends.append(curve[-1] if self.scores_last else min(curve))

    def outcomes(self, trial, ends):
        """Return what each field of `Outlook` foresees."""
        is_new = trial is None
        end = self.ends[self.arrived[0] if is_new else trial]
        ahead, through = np.searchsorted(ends, end), np.searchsorted(ends, end, "right") + is_new
        wins = (ahead == 0) / (through - ahead)
        now = None if is_new else self.field.readings[trial][-1]
        gains = is_new or (now.step < self.task.horizon if self.scores_last else end < now.best)
        lasts = (1 - np.searchsorted(self.others, end) / POPULATION) ** LATER_TRIALS
        return (
            wins,
            wins * gains,
            wins * gains * lasts,
            -np.log((ahead + through) / 2 / (len(ends) + is_new)),
        )


def examples(searches, seed):
    rng = np.random.default_rng(seed)
    found = (np.array(list(Search(rng).examples()), np.float32) for _ in range(searches))
    return np.vstack([rows for rows in found if len(rows)])
