"""Which forks `Auto(fork=True)` makes, and when.

1. Once a searched trial is complete, the leader's parameters are probed both ways near the horizon.
2. The changes that helped are tried together as a ramp, over the last quarter and then the last
   half of training.
3. If a ramp clearly pays, later trials finish by it, and the end of the limit goes on refining it
   for the leader. If none does, the search goes on, and a later leader is tried once more.
4. A trial that beats the ramp's result without it has outgrown that ramp, and is probed afresh.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from forktune.core.decisions import Continue, Decision, Fork, Prune
from forktune.core.ranking import as_loss
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.core.wording import at_step, show
from forktune.numerics.allowance import tightest
from forktune.schedulers.auto_experiments import (
    Experiment,
    Experiments,
    Outcome,
    fork_points,
    score_of,
)

# As shares of a parameter's range: how far a probe and a ramp move it, and how far a ramp that
# begins on the other side does.
_PROBE, _RAMP, _OTHER_SIDE = 0.25, 0.3, -0.08
# A change joins the ramp if it gained at least this share of what the best one did.
_WORTH_JOINING = 0.15
_MOST_OF_LIMIT_FOR_PROBES = 0.12
# What is left for refining: this share of the limit, but at least one refinement.
_SHARE_FOR_REFINING = 0.1
_MOST_ROOTS_PROBED = _STRETCHES_PROBED = 2
_LEADERS_KEPT = 2


class Proposal(NamedTuple):
    experiment: Experiment
    why: str


class ForkPlan:
    """Reads the study as it is now. Make a new one for each decision."""

    def __init__(self, study: StudyView, objective_index: int) -> None:
        self._study, self._index = study, objective_index
        self._horizon = study.horizon or 1
        self._experiments = Experiments.of(study)
        self._allowance = tightest(study)

    def next_fork(self) -> Fork | None:
        """Return the fork that a free worker should start, if any."""
        for experiment, why in self._proposals():
            root = self._study.trials[experiment.root]
            is_due = experiment not in self._experiments.chains and self._is_possible(experiment)
            if is_due and (fork := experiment.fork(self._study, root, experiment.start, why)):
                return fork
        return None

    def on_report(self, trial: TrialView, step: int, values: tuple[float, ...]) -> Decision:
        """Judge the report of a child."""
        when, experiment = at_step(self._study.unit, step), Experiment.of(trial)
        if experiment is None:
            return Continue()
        if any(map(math.isnan, trial.as_ranked(values))):
            return Prune(f"{when}its value is NaN, which never continues.")
        if experiment.until is not None:
            if step < experiment.until:
                return Continue()
            gain = show(next(reversed(self._outcome(experiment).gains()), 0.0))
            return Prune(f"{when}this probe is done. It gained {gain} on trial {experiment.root}.")
        if self.crosses_a_point(trial, step):
            return (
                experiment.fork(self._study, trial, step, f"{when}its ramp goes on") or Continue()
            )
        return Continue()

    def finish_by_ramp(self, trial: TrialView, step: int) -> Fork | None:
        """Return the fork that takes over from a searched trial at `step`, if a ramp has paid."""
        if (recipe := self._recipe) is None or not _was_searched(trial):
            return None
        if not trial.step_before(step) < recipe.start <= step or not trial.has_checkpoint(step):
            return None
        if self._has_outgrown(trial, recipe):
            return None
        experiment = recipe._replace(root=trial.number, start=step)
        if experiment in self._experiments.chains or not self._has_forks_for(experiment):
            return None
        why = f"It finishes by the ramp that paid on trial {recipe.root}"
        return experiment.fork(self._study, trial, step, why)

    def needs_a_complete_trial(self, leader: TrialView) -> bool:
        """Whether the leader must finish now, for forks to be tried within the limit."""
        if self._allowance is None or self._has_a_searched_result or self._probed:
            return False
        steps = self._horizon - (leader.last_step or 0) + self._steps_to_test(leader)
        needed, left = self._allowance.to_train(leader, steps), self._allowance.left
        return left <= 1.2 * needed and left < 0.6 * self._allowance.total

    def crosses_a_point(self, trial: TrialView, step: int) -> bool:
        before = trial.step_before(step)
        return any(before < at <= step for at in fork_points(self._horizon))

    def may_donate(self, trial: TrialView, step: int) -> bool:
        if trial.parent is not None or not trial.counts or 4 * step < self._horizon:
            return False
        if not trial.state.finished:
            return True
        ramps = [each for each in self._ramps if self._outcome(each).is_pending]
        kept = [*self._leaders[:_LEADERS_KEPT], *self._probed[-1:], *self._best_roots(ramps)]
        return trial.number in kept

    def ignored_parameters(self, trial: TrialView) -> list[str]:
        """Return the parameters whose probes, now that this one is done, changed nothing at all."""
        if (own := Experiment.of(trial)) is None or own.until is None:
            return []
        probes = [each for each in self._probes_of(own.root) if each in self._experiments.chains]
        outcomes = [self._outcome(each) for each in probes]
        if any(outcome.is_pending for outcome in outcomes) or self.next_probe(own.root):
            return []
        changed = {
            p.direction[0][0]
            for p, o in zip(probes, outcomes, strict=True)
            if o.gains() != [0] * max(len(o.gains()), 1)
        }
        ignored = sorted({probe.direction[0][0] for probe in probes} - changed)
        # A score such as an accuracy often stays the same by chance.
        value = self._study.trials[own.root].curve.values[-1][self._index]
        is_coarse = not math.isfinite(value) or _is_a_plain_ratio(value)
        return [] if changed and is_coarse else ignored

    def next_probe(self, root: int) -> Experiment | None:
        untried = (each for each in self._probes_of(root) if each not in self._experiments.chains)
        return next(filter(self._is_possible, untried), None)

    def _proposals(self) -> Iterator[Proposal]:
        leaders, probed = self._leaders, self._probed
        if probed:
            yield from self._tests_on(probed[-1])
            if any(self._outcome(each).is_pending for each in self._tried_on(probed[-1])):
                return
        if leaders and self._is_due_for_probes(self._study.trials[leaders[0]]):
            yield from self._tests_on(leaders[0])
        if recipe := self._recipe:
            yield from self._refinements(recipe)

    def _is_due_for_probes(self, leader: TrialView) -> bool:
        probed, steps = self._probed, self._steps_to_test(leader)
        if leader.number in probed or len(probed) >= _MOST_ROOTS_PROBED:
            return False
        if not self._fits(leader, steps // 2):
            return False
        if recipe := self._recipe:
            return self._has_outgrown(leader, recipe)
        return (not probed and self._has_a_searched_result) or self._is_late(leader, steps)

    def _has_outgrown(self, trial: TrialView, recipe: Experiment) -> bool:
        """What helped a much worse model may be the wrong change for this one."""
        loss = as_loss(trial.curve.values[-1][self._index], self._study.directions[self._index])
        return loss < self._outcome(recipe).loss

    def _tests_on(self, root: int) -> Iterator[Proposal]:
        """Yield the probes, and after them each ramp, if the one before it has paid."""
        why = f"It probes whether trial {root} gains by a change near its end"
        # No change beats a report that was lucky, so if none helps, the stretch before is probed.
        for earlier in range(_STRETCHES_PROBED):
            probes = self._probes_of(root, earlier)
            yield from (Proposal(probe, why) for probe in probes)
            tried = [each for each in probes if each in self._experiments.chains]
            if any(self._outcome(each).is_pending for each in tried):
                return
            if direction := self._direction(tried):
                break
        else:
            return
        for start in self._points(root)[1::-1]:
            ramp = self._ramp(root, start, direction)
            yield Proposal(ramp, f"It ramps the changes that helped trial {root}'s probes")
            if ramp not in self._experiments.chains or not self._outcome(ramp).clearly_pays():
                return

    def _refinements(self, recipe: Experiment) -> Iterator[Proposal]:
        for leader in self._leaders[:1]:
            if not any(ramp.root == leader for ramp in self._ramps):
                start = next(
                    (at for at in self._points(leader) if at >= recipe.start), recipe.start
                )
                why = f"It tries the ramp that paid on trial {recipe.root}"
                yield Proposal(recipe._replace(root=leader, start=start), why)
        best = min(self._ramps, key=lambda ramp: self._outcome(ramp).loss)
        root = self._study.trials[best.root]
        earlier = root.curve.first_from(-(-self._horizon // 4))
        start = earlier.step if earlier else best.start
        if not self._is_late(root, self._horizon - start):
            return
        why = f"It refines the best ramp so far, trial {self._outcome(best).last.number}'s"
        yield Proposal(best._replace(start=start, first=min(best.first, 0) + _OTHER_SIDE), why)
        yield Proposal(best._replace(last=round(1.5 * best.last, 4)), why)
        yield Proposal(best._replace(first=round(best.first + _OTHER_SIDE, 4)), why)
        for later in self._points(best.root)[1:]:
            yield Proposal(best._replace(start=later), why)

    @cached_property
    def _recipe(self) -> Experiment | None:
        """The best of the ramps that clearly paid on a root that was probed."""
        ramps = [ramp for root in self._probed for ramp in self._tried_on(root) if not ramp.until]
        if any(self._outcome(ramp).is_pending for ramp in ramps[:2]):
            return None
        paid = [
            ramp
            for ramp in ramps[:4]
            if 2 * ramp.start >= self._horizon and self._outcome(ramp).clearly_pays()
        ]
        return min(paid, key=lambda ramp: self._outcome(ramp).loss, default=None)

    @cached_property
    def _leaders(self) -> list[int]:
        """The roots that trained to the horizon and can be probed, the best first."""
        trials = (self._study.trials[number] for number in self._experiments.complete)
        scored = sorted((score_of(self._study, t, self._index), t.number) for t in trials)
        found = (n for loss, n in scored if loss < math.inf and len(self._points(n)) > 1)
        return list(islice(found, _LEADERS_KEPT))

    @cached_property
    def _has_a_searched_result(self) -> bool:
        """The user's own values finish first, and may be so poor that what helps them misleads."""
        trials = (self._study.trials[number] for number in self._experiments.complete)
        return bool(self._leaders) and any(map(_was_searched, trials))

    @cached_property
    def _probed(self) -> list[int]:
        roots = dict.fromkeys(each.root for each in self._experiments.chains if each.until)
        return [root for root in roots if self._study.trials[root].counts]

    @cached_property
    def _ramps(self) -> list[Experiment]:
        ramps = (each for each in self._experiments.chains if not each.until)
        return [ramp for ramp in ramps if self._study.trials[ramp.root].counts]

    def _best_roots(self, pending: list[Experiment]) -> list[int]:
        best = sorted(self._ramps, key=lambda ramp: self._outcome(ramp).loss)[:1]
        return [ramp.root for ramp in (*best, *pending)]

    def _tried_on(self, root: int) -> list[Experiment]:
        return [each for each in self._experiments.chains if each.root == root]

    def _points(self, root: int) -> list[int]:
        """Return the steps that a trial reported at the fork points."""
        curve = self._study.trials[root].curve
        found = filter(None, map(curve.first_from, fork_points(self._horizon)))
        return sorted({point.step for point in found if point.step < self._horizon})

    def _probes_of(self, root: int, earlier: int = 0) -> list[Experiment]:
        trial, points = self._study.trials[root], self._points(root)
        if len(points) < 2 + earlier:
            return []
        start, until = points[-2 - earlier :][:2]
        probes = [
            Experiment(root, start, ((name, sign),), _PROBE, _PROBE, until)
            for name, space in trial.spaces.items()
            if space.mutable
            for sign in (-1.0, 1.0)
        ]
        if (allowance := self._allowance) and (each := allowance.to_train(trial, until - start)):
            probes = probes[: max(int(_MOST_OF_LIMIT_FOR_PROBES * allowance.total / each), 2)]
        return [probe for probe in probes if probe.fork(self._study, trial, start, "It")]

    def _direction(self, probes: list[Experiment]) -> tuple[tuple[str, float], ...]:
        """Return the way that helped for each parameter, further for those that helped more."""
        helped: dict[str, tuple[float, float]] = {}
        for probe in probes:
            [(name, sign)], gains = probe.direction, self._outcome(probe).gains()
            if gains and gains[-1] > helped.get(name, (0, 0))[0]:
                helped[name] = (gains[-1], sign)
        most = max((gain for gain, _ in helped.values()), default=0)
        return tuple(
            (name, round(sign * math.sqrt(gain / most), 2))
            for name, (gain, sign) in helped.items()
            if gain >= _WORTH_JOINING * most
        )

    def _ramp(self, root: int, start: int, direction: tuple[tuple[str, float], ...]) -> Experiment:
        stages = 1 + sum(at > start for at in fork_points(self._horizon))
        return Experiment(root, start, direction, round(_RAMP / stages, 4), _RAMP)

    def _steps_to_test(self, trial: TrialView) -> int:
        points = fork_points(self._horizon)
        probe = points[-1] - points[-2] if len(points) > 1 else 1
        mutable = sum(space.mutable for space in trial.spaces.values())
        return 2 * mutable * probe + 3 * self._horizon // 4

    def _outcome(self, experiment: Experiment) -> Outcome:
        return Outcome(self._study, experiment, self._index)

    def _is_possible(self, experiment: Experiment) -> bool:
        root, steps = (
            self._study.trials[experiment.root],
            (experiment.until or self._horizon) - experiment.start,
        )
        is_usable = root.feasible and root.has_checkpoint(experiment.start)
        return is_usable and self._fits(root, steps) and self._has_forks_for(experiment)

    def _has_forks_for(self, experiment: Experiment) -> bool:
        study = self._study
        needed = (
            1
            if experiment.until
            else 1 + sum(at > experiment.start for at in fork_points(self._horizon))
        )
        most = study.plan.max_forks
        return most is None or study.forks - study.user_forks + needed <= most

    def _fits(self, trial: TrialView, steps: int) -> bool:
        allowance = self._allowance
        return (
            allowance is None or allowance.to_train(trial, steps) <= allowance.left - self._promised
        )

    def _is_late(self, trial: TrialView, steps: int) -> bool:
        """Whether only a little more of the limit is left than training these steps takes."""
        study, allowance = self._study, self._allowance
        if allowance is None or study.roots == study.plan.trials:
            return True
        # Another trial may train half of the horizon before a worker is free again.
        needed = max(allowance.to_train(trial, steps), _SHARE_FOR_REFINING * allowance.total)
        return allowance.left - self._promised <= needed + allowance.to_train(
            trial, self._horizon // 2
        )

    @cached_property
    def _promised(self) -> float:
        """What the trials that are on their last stretch have yet to spend."""
        study, allowance = self._study, self._allowance
        total = 0.0
        for trial in (*study.in_flight(), *map(study.trials.__getitem__, study.ready)):
            experiment, step = Experiment.of(trial), trial.last_step or trial.start_step
            if allowance and (experiment or 2 * step >= self._horizon):
                end = (experiment and experiment.until) or self._horizon
                total += allowance.to_train(
                    study.trials[experiment.root] if experiment else trial, end - step
                )
        return total


def _was_searched(trial: TrialView) -> bool:
    return trial.source == "sampled" and not trial.protected


def _is_a_plain_ratio(value: float) -> bool:
    """Whether it looks like a count over a total, in double or in single precision."""
    return any(
        abs(float(Fraction(value).limit_denominator(total)) - value) <= abs(value) * precision
        for total, precision in ((100_000, 2**-50), (500, 2**-23))
    )
