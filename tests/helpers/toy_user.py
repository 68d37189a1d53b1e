"""A user who acts out a scenario, and after each action holds the study to what it says."""

import contextlib
import tempfile
import warnings
from collections import deque
from pathlib import Path

from toy_claims import Claims, expect
from toy_model import Objective
from toy_outputs import check_outputs, check_replay, check_save
from toy_scenarios import SCHEDULERS

import forktune as ft

_IN_MEMORY = Path("/dev/shm")  # Thousands of small studies would wait for the disk.


def act_out(scenario, *, with_page=False):
    """Raise `Untrue` at the first false claim. Return how many weights were checked."""
    place = _IN_MEMORY if _IN_MEMORY.is_dir() else None
    with (
        tempfile.TemporaryDirectory(dir=place) as folder,
        contextlib.chdir(folder),
        warnings.catch_warnings(action="ignore", category=ft.ForktuneWarning),
    ):
        user = User(scenario)
        try:
            for verb, number in scenario.actions:
                user.act(verb, number)
            user.finish(with_page)
        finally:
            user.study.close()
        return user.weights_checked


class User:
    def __init__(self, scenario):
        self.scenario = scenario
        self.objective = Objective(scenario.habits, scenario.directions, self._maybe_an_accident)
        self.objective.sets_constraint &= not scenario.constrains_later
        is_auto = scenario.scheduler.startswith("auto") and len(scenario.directions) == 1
        # By default, a returned value that is no report stands, so either rule may apply.
        by_default = "either" if scenario.habits.returns in ("other", "current") else "best"
        self.score = scenario.score or (by_default if is_auto else "last")
        # The smallest that `keep_best` has been, and what has since moved trials up past it.
        self.keep_best = scenario.keep_best or 3
        self.discarded, self.done = set(), set()
        self.calls_before_raising = 0
        self.added, self._untrue = {}, None
        self.weights_checked = self._trainings = self._runs = 0
        scheduler = SCHEDULERS[scenario.scheduler]()
        has_sampler = scheduler and scheduler.default_sampler()
        self.study = ft.Study(
            "toy",
            direction=scenario.directions,
            horizon=scenario.horizon,
            scheduler=scheduler,
            sampler=None if has_sampler else ft.RandomSampler(),
            seed=scenario.seed,
            replicates=scenario.replicates,
            aggregate=scenario.aggregate,
            score=scenario.score,
            keep_best=scenario.keep_best,
        )
        self._claims = Claims(self, self.study)

    def act(self, verb, number):
        self.done.add(verb)
        # The study may refuse to be steered, as in stopping a trial that is complete.
        refusals = () if verb in ("run", "ask") else (ft.InvalidArgumentError, ft.NoResultError)
        with contextlib.suppress(*refusals):
            getattr(self, f"_{verb.replace(' ', '_')}")(number)
        if self._untrue:
            raise self._untrue
        self._look(self.study)

    def finish(self, with_page):
        with ft.load() as reader:
            expect(repr(reader.trials) == repr(self.study.trials), "reopening changes a result")
        check_replay(self._claims)
        check_outputs(self._claims, with_page)
        self.study.verify()

    def _look(self, study):
        earlier, self._claims = self._claims, Claims(self, study)
        self.weights_checked += self._claims.check(earlier)
        check_save(self._claims)

    def _limits(self, steps):
        self._runs += 1
        steps = steps or 60 * (self.scenario.scheduler == "auto forks")  # It needs a budget.
        is_population = self.scenario.scheduler.startswith("pb")
        trials = self.scenario.trials + (0 if is_population else 2 * self._runs - 2)
        spent = sum(len(call.reports) for call in self.objective.calls)
        budget = spent * self.scenario.habits.report_every + steps if steps else None
        return {"trials": trials, "budget": budget, "max_forks": 6}

    def _run(self, steps):
        # A run may end by Ctrl-C, or because its first trials all fail.
        with contextlib.suppress(KeyboardInterrupt, ft.RunFailedError):
            options = self._limits(steps) | {"retries": self.scenario.retries, "progress": False}
            summary = self.study.run(self.objective.train, **options)
            best = Claims(self, self.study).best
            expect(repr(summary.best) == repr(best), "the summary names another best", summary.best)
        self.objective.sets_constraint = self.scenario.habits.constraint is not None

    def _ask(self, steps):
        """Train three trials side by side, a step each in turn."""
        limits, working = self._limits(steps), deque()
        while True:
            with contextlib.suppress(ft.NotReady):
                if len(working) < 3 and (trial := self.study.ask(**limits)):
                    working.appendleft((trial, self.objective.step_by_step(trial)))
            if not working:
                return
            trial, training = working.popleft()
            try:
                next(training)
                working.append((trial, training))
            except StopIteration as end:
                self.study.tell(trial, end.value)
            except (ArithmeticError, KeyboardInterrupt, ft.InvalidArgumentError) as error:
                self.study.tell(trial, error=repr(error))

    def _maybe_an_accident(self, trial):
        self._trainings += 1
        for accident in (kind for kind, at in self.scenario.accidents if at == self._trainings):
            self.done.add(accident)
            if accident == "interrupt":
                raise KeyboardInterrupt
            with ft.load() as other, contextlib.suppress(ft.InvalidArgumentError):
                if accident == "discard":
                    self.discarded.update(other.discard(trial.number))
                elif accident == "look":
                    self._look_during_a_run(other)
                else:
                    other.stop(trial.number if accident == "stop trial" else None)

    def _look_during_a_run(self, study):
        try:
            self.weights_checked += Claims(self, study).check(None)
        except AssertionError as error:  # Which would only fail the trial.
            self._untrue = error

    def _pick(self, number, *states):
        """Half of the time the best trial, as users steer that most."""
        trials = [each for each in self.study.trials if not states or each.state in states]
        best = self._claims.best
        if number % 2 and best in trials:
            return best.number
        return trials[number // 2 % len(trials)].number if trials else 0

    def _reopen(self, _, **changes):
        self.study.close()
        self.study = ft.Study("toy", **changes)

    def _raise_horizon(self, number):
        self.calls_before_raising = len(self.objective.calls)
        self._reopen(number, horizon=self.study.horizon + 1 + number % 4)

    def _keep_more(self, number):
        self._reopen(number, keep_best=4)

    def _prune_instead(self, number):
        self._reopen(number, scheduler=ft.AshaPruner(1, 2))

    def _enqueue(self, number):
        points = [{"rate": 0.8}, {"width": 3}, {"rate": 0.3}, {"rate": 0.1, "width": 1}]
        self.study.enqueue(points[number % len(points)], again=True)

    def _add(self, number):
        signs = [1 if direction == "minimize" else -1 for direction in self.study.directions]
        values = tuple(sign * number / 150 for sign in signs)
        self.added[self.study.add_trial({"rate": 0.5, "width": 2}, values, again=True)] = values

    def _fork(self, number):
        self.study.fork(self._pick(number), {"rate": 0.06 + number / 150}, again=True)

    def _stop(self, number):
        self.study.stop(self._pick(number, "paused", "waiting"))

    def _resume(self, number):
        self.study.resume(self._pick(number, "paused", "pruned", "failed"))

    def _discard(self, number):
        self.discarded.update(self.study.discard(self._pick(number)))

    def _restore(self, _):
        self.study.restore(self.discarded)

    def _clean(self, number):
        self.study.clean(paused=bool(number % 2))
