"""Which forks `Auto(fork=True)` makes, and when.

1. The best complete trial is tested. Its parameters are probed both ways near the horizon, and the
   changes that helped are tried together as a ramp: over the last quarter, and then the last half.
2. If its noise would hide a probe, there is none. One ramp, over the last half, slows the pace.
3. If a ramp clearly pays, later trials finish by it.
4. A later trial that is better than all of that is tested afresh, but seldom.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property

from forktune.core.decisions import Continue, Decision, Fork, Prune
from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step, show
from forktune.schedulers.auto.budget import Allowance, tightest
from forktune.schedulers.auto.directions import by_pace, by_probes, would_hide_a_probe
from forktune.schedulers.auto.experiments import (
    Experiment,
    Experiments,
    Outcome,
    Tuned,
    fork_points,
    forkable,
    points_of,
    was_searched,
)

# An experiment, and the reason for it.
Proposals = Iterator[tuple[Experiment, str]]


class ForkPlan:
    """Reads the study as it is now. Make a new one for each decision."""

    def __init__(self, study: StudyView, objective_index: int) -> None:
        self._study, self._index = study, objective_index
        self._trials, self._horizon = study.trials, study.horizon or 1
        self._fork_points = fork_points(self._horizon)
        self._known = Experiments.of(study, objective_index)

    def next_fork(self) -> Fork | None:
        """Return the fork that a free worker should start, if any."""
        for experiment, why in self._proposals():
            root = self._trials[experiment.root]
            fork = self._is_due(experiment) and self._fork(experiment, root, experiment.start, why)
            if fork:
                return fork
        return None

    def on_report(self, trial: TrialView, step: int, values: tuple[float, ...]) -> Decision:
        """Judge the report of a child."""
        when, experiment = at_step(self._study.unit, step), Experiment.of(trial)
        if experiment is None:
            return Continue()
        if any(map(math.isnan, trial.as_ranked(values))):
            return Prune(f"{when}its value is NaN, which never continues.")
        if experiment.kind == "probe" and experiment.end <= step < self._horizon:
            gain = show(next(reversed(self._outcome(experiment).gains()), 0.0))
            return Prune(f"{when}this probe is done. It gained {gain} on trial {experiment.root}.")
        if not any(trial.step_before(step) < at <= step for at in experiment.later_forks):
            return Continue()
        if self._outcome(experiment).lead() < -Tuned.STANDARD_ERRORS:
            return Prune(f"{when}its ramp is clearly behind trial {experiment.root}.")
        return self._fork(experiment, trial, step, f"{when}its ramp goes on") or Continue()

    def finish_by_ramp(self, trial: TrialView, step: int) -> Fork | None:
        """Return the fork that takes over from a searched trial at `step`, if a ramp has paid."""
        if not (self.crosses_a_point(trial, step) and was_searched(trial) and self._recipe):
            return None
        recipe = self._recipe
        if not trial.step_before(step) < recipe.start <= step or not trial.has_checkpoint(step):
            return None
        experiment = recipe._replace(kind="finish", root=trial.number, start=step)
        if self._has_outgrown(trial) or not self._may_try(experiment):
            return None
        why = f"It finishes by the ramp that paid on trial {recipe.root}"
        return self._fork(experiment, trial, step, why)

    def needs_a_complete_trial(self, leader: TrialView) -> bool:
        """Whether the leader must finish now, for a ramp to be found while others can use it."""
        if (limit := self._allowance) is None or self._known.searched or self._tested:
            return False
        if limit.left > (1 - Tuned.FIRST_TEST) * limit.total or len(self._fork_points) < 2:
            return False
        steps = self._horizon - (leader.last_step or 0) + self._steps_to_test(leader)
        if limit.to_train(leader, steps) > limit.left or not forkable(self._study, leader):
            return False
        is_noisy = would_hide_a_probe(self._study, leader, self._index)
        return not is_noisy or bool(by_pace(self._study, leader, self._index))

    def crosses_a_point(self, trial: TrialView, step: int) -> bool:
        before = trial.step_before(step)
        return any(before < at <= step for at in self._fork_points)

    def may_donate(self, trial: TrialView, step: int) -> bool:
        if trial.parent is not None or not trial.counts or 2 * step < self._horizon:
            return False
        return not trial.state.finished or trial is self._leader or trial is self._tested

    def _fork(self, experiment: Experiment, parent: TrialView, step: int, why: str) -> Fork | None:
        """Return the fork that sets the parameters for `step`, or None if none would change."""
        values, params = experiment.values_at(self._study, step), parent.params
        mutation = {name: value for name, value in values.items() if name in params}
        moved = (name for name in mutation if mutation[name] != params[name])
        changes = [f"{name} {show(params[name])} -> {show(mutation[name])}" for name in moved]
        if not changes and (experiment.kind == "probe" or parent.number != experiment.root):
            return None
        reason = f"{why}: {', '.join(changes) or 'no change yet'}."
        is_running, note = parent.state is TrialState.RUNNING, {"experiment": list(experiment)}
        return Fork(parent.number, mutation, reason, step, is_running, note)

    def _proposals(self) -> Proposals:
        if tested := self._tested:
            yield from self._test_of(tested)
            if self._is_pending(self._known.tests[tested.number]):
                return
        if (leader := self._leader) is None or leader.number in self._known.tests:
            return
        if (recipe := self._recipe) and not self._has_outgrown(leader):
            later = (at for at in points_of(leader, self._horizon) if at >= recipe.start)
            ramp = recipe._replace(kind="finish", root=leader.number, start=next(later, 0))
            yield ramp, f"It tries the ramp that paid on trial {recipe.root}"
        elif self._is_time_to_test(leader):
            yield from self._test_of(leader)

    def _is_time_to_test(self, leader: TrialView) -> bool:
        steps = self._steps_to_test(leader)
        if not self._fits(leader, steps):
            return False
        if (tested := self._tested) is None:
            # The user's own values finish first, and may be so poor that what helps them misleads.
            has_no_more = self._study.roots == self._study.plan.trials
            is_last_chance = has_no_more or not self._fits(leader, steps + self._horizon)
            return bool(self._known.searched) or is_last_chance
        # A ramp that was ahead has either been outgrown, or had too few reports to show its gain.
        if any(self._outcome(ramp).lead() > 0 for ramp in self._ramps):
            return True
        return self._study.steps_spent >= Tuned.GROWTH_BETWEEN_TESTS * tested.spent_at_ending

    def _has_outgrown(self, trial: TrialView) -> bool:
        """What helped a much worse model may be the wrong change for this one."""
        score = self._study.score(trial) or trial.curve.values[-1]
        loss = as_loss(score[self._index], self._study.directions[self._index])
        return self._recipe is None or loss < self._outcome(self._recipe).loss

    def _test_of(self, root: TrialView) -> Proposals:
        """Yield the probes, and after them each ramp, if the one before it has paid."""
        number, horizon, tried = root.number, self._horizon, self._known.tests.get(root.number, [])
        starts, probes = points_of(root, horizon)[1::-1], [e for e in tried if e.kind == "probe"]
        if not probes and (tried or would_hide_a_probe(self._study, root, self._index)):
            if not tried and (slower := by_pace(self._study, root, self._index)):
                why = f"Trial {number} is too noisy to probe, so it ramps towards slower learning"
                yield Experiment("ramp", number, starts[-1], horizon, slower, horizon), why
            return
        if len(probes) == len(tried):
            why = f"It probes whether trial {number} gains by a change near its end"
            yield from ((probe, why) for probe in self._probes_of(root))
        if self._is_pending(probes) or not (way := by_probes(self._study, probes, self._index)):
            return
        for start in starts:
            ramp = Experiment("ramp", number, start, horizon, way, horizon)
            yield ramp, f"It ramps the changes that helped trial {number}'s probes"
            if ramp not in tried or not self._outcome(ramp).clearly_pays():
                return

    def _probes_of(self, root: TrialView) -> list[Experiment]:
        def loss_at_end(stretch: tuple[int, int]) -> float:
            point, direction = (
                root.curve.first_from(stretch[1]),
                self._study.directions[self._index],
            )
            return as_loss(point.values[self._index], direction) if point else -math.inf

        # No change beats a report that was lucky, so it takes the stretch that ended worse.
        *_, before, last = points_of(root, self._horizon)
        start, end = max((before, last), (last, self._horizon), key=loss_at_end)
        probes = [
            Experiment("probe", root.number, start, end, ((name, sign),), self._horizon)
            for name in forkable(self._study, root)
            for sign in (-1.0, 1.0)
        ]
        if (limit := self._allowance) and (each := limit.to_train(root, end - start)):
            return probes[: max(int(Tuned.SHARE_FOR_PROBES * limit.total / each), 2)]
        return probes

    @cached_property
    def _recipe(self) -> Experiment | None:
        """The better of the last test's ramps that clearly paid."""
        paid = (ramp for ramp in self._ramps if self._outcome(ramp).clearly_pays())
        return min(paid, key=lambda ramp: self._outcome(ramp).loss, default=None)

    @property
    def _ramps(self) -> list[Experiment]:
        tried = self._known.tests[tested.number] if (tested := self._tested) else []
        return [each for each in tried if each.kind == "ramp"]

    @property
    def _leader(self) -> TrialView | None:
        return self._trials[self._known.complete[0].trial] if self._known.complete else None

    @property
    def _tested(self) -> TrialView | None:
        """The root of the last test, unless the user has thrown it out or had it train on."""
        roots = map(self._trials.__getitem__, reversed(self._known.tests))
        return next((t for t in roots if t.counts and t.state is TrialState.COMPLETE), None)

    @cached_property
    def _allowance(self) -> Allowance | None:
        return tightest(self._study)

    def _steps_to_test(self, trial: TrialView) -> int:
        """Return those of its probes and first ramp."""
        points = self._fork_points
        probes = 2 * len(forkable(self._study, trial)) * (points[-1] - points[-2])
        return min(probes, self._horizon // 2) + self._horizon - points[1]

    def _outcome(self, experiment: Experiment) -> Outcome:
        return Outcome(self._study, experiment, self._index)

    def _is_pending(self, experiments: Iterable[Experiment]) -> bool:
        return any(self._outcome(each).is_pending for each in experiments)

    def _is_due(self, experiment: Experiment) -> bool:
        root, steps = self._trials[experiment.root], experiment.end - experiment.start
        is_usable = root.feasible and root.has_checkpoint(experiment.start)
        return self._may_try(experiment) and is_usable and self._fits(root, steps)

    def _may_try(self, experiment: Experiment) -> bool:
        """Whether it is new, and `max_forks` leaves enough for it."""
        study, most, needed = (
            self._study,
            self._study.plan.max_forks,
            1 + len(experiment.later_forks),
        )
        has_room = most is None or study.forks - study.user_forks + needed <= most
        return has_room and experiment not in self._known.chains

    def _fits(self, trial: TrialView, steps: int) -> bool:
        limit = self._allowance
        return limit is None or limit.to_train(trial, steps) <= limit.left - self._promised

    @cached_property
    def _promised(self) -> float:
        """What the trials that are on their last stretch have yet to spend."""
        study, allowance = self._study, self._allowance
        total = 0.0
        for trial in (*study.in_flight(), *map(study.trials.__getitem__, study.ready)):
            experiment, step = Experiment.of(trial), trial.last_step or trial.start_step
            if allowance and (experiment or 2 * step >= self._horizon):
                end = experiment.end if experiment else self._horizon
                measured = study.trials[experiment.root] if experiment else trial
                total += allowance.to_train(measured, max(end - step, 0))
        return total
