"""Which of `Auto`'s trials go on, pause and stop: those with the most chance for the price."""

import math
from collections import defaultdict
from functools import cached_property

from forktune.core.decisions import Command, Continue, Decision, Pause, Prune, Resume, Spawn, Stop
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.core.wording import at_step
from forktune.schedulers.auto.budget import Plan, in_cost, reached
from forktune.schedulers.auto.constants import Constants
from forktune.schedulers.auto.feasibility import Feasibility
from forktune.schedulers.auto.forecast import Forecast, Outlook, Scope
from forktune.schedulers.auto.forks import ForkPlan

_TOO_DEAR = "it costs too much to reach the horizon within the run's limit."


class Policy:
    """Reads the study as it is now. Make a new one for each decision."""

    def __init__(self, study: StudyView, constants: Constants, forks: ForkPlan | None) -> None:
        self._study, self._tuned, self._forks = study, constants, forks
        self._plan, self._horizon = Plan(study, constants), study.horizon or 1
        limit, is_late = in_cost(study), Feasibility.of(study).comes_late
        self._scope = Scope(limit and limit._replace(left=0), is_late)
        self._forecast = Forecast.of(study, constants, self._scope)
        if limit and not self._forecast.rungs:  # If the limit affords none, all may try.
            self._forecast = Forecast.of(study, constants, Scope(None, is_late))

    def judge(self, trial: TrialView, step: int) -> Decision:
        study, number, values = self._study, trial.number, trial.curve.at(step) or ()
        when = at_step(study.unit, step)
        if not all(map(math.isfinite, values)) and trial.source == "enqueued":
            return Prune(f"{when}it has diverged.")
        if any(map(math.isnan, trial.as_ranked(values))):
            return Prune(f"{when}its value is NaN, which never continues.")
        if trial.source == "enqueued" or not trial.counts:
            return Continue()
        if number not in self._outlooks:
            return Prune(when + self._why_out(number))
        if self._goes_on(trial):
            return Continue()
        reason = self._why_not(number)
        return Pause(reason) if self._can_pause(trial) and self._is_kept(number) else Prune(reason)

    def commands(self) -> list[Command]:
        """Return what a free worker should take up, after the paused trials that can be let go."""
        study, forks, commands = self._study, self._forks, list[Command]()
        best, why = self._next(self._waiting)
        for number in sorted(self._forecast.paused):
            if number not in self._outlooks:
                when = at_step(study.unit, reached(study, study.trials[number]))
                commands.append(Stop(number, when + self._why_out(number)))
            elif number != best and not self._is_kept(number):
                commands.append(Stop(number, self._why_not(number)))
        if best is None:
            return commands
        trial, reason = study.trials[best], f"{self._forecast.standing(study, best)} {why}"
        if forks and (fork := forks.finish_by_ramp(trial, trial.last_step or 0)):
            replaced = f"Replaced by trial {len(study.trials)}. {fork.reason} {reason}"
            return [*commands, Stop(best, replaced), Spawn(fork)]
        return [*commands, Resume(best, reason)]

    def wants_new_trial(self) -> bool:
        keeper = self._keeper
        return not self._is_ending and (keeper is None or self._plan.leaves_enough(None, keeper))

    def _goes_on(self, trial: TrialView) -> bool:
        number = trial.number
        if not self._can_pause(trial):
            is_needed = trial is self._leader and not self._forecast.results
            return is_needed or self._is_worth_finishing(number) or self._surplus(number) > 0
        # Others may clear the bar by more, but a pause has its costs.
        rivals = self._waiting if self._is_ending or not self._passes(number) else []
        return self._next([*rivals, number])[0] == number

    def _next(self, trials: list[int]) -> tuple[int | None, str]:
        """Return the one of these that should train now, or else of those that wait, and why."""
        study, plan, leader, keeper = self._study, self._plan, self._leader, self._keeper
        free = {*trials, *self._waiting}
        if leader and leader.number in free and (why := self._why_due(leader)):
            return leader.number, why
        if self._is_ending:
            least = self._tuned.worth_finishing**2
            hopeful = [number for number in trials if self._is_worth_finishing(number, least)]
            trials = [n for n in hopeful if plan.can_finish(study.trials[n])] or hopeful
            why = "The limit is near, so the best of the trials that have begun go on."
        else:
            trials, why = list(filter(self._passes, trials)), "That is worth the price of going on."
        best = max(trials, key=self._surplus, default=None)
        chosen = None if best is None else study.trials[best]
        if keeper is None or chosen is keeper or plan.leaves_enough(chosen, keeper):
            return best, why
        why = "The limit is near, so the leader finishes first."
        return keeper.number if keeper.number in free else None, why

    def _why_due(self, leader: TrialView) -> str | None:
        if self._forks and self._forks.needs_a_complete_trial(leader):
            return "Forks need a complete trial, so the leader finishes."
        # Code after the training loop may set constraints, or return another score.
        is_time = self._forecast.steps >= self._tuned.first_result * self._horizon
        if (is_time or self._scope.awaits_constraints) and not self._forecast.results:
            return "No trial has a result yet, so the leader finishes."
        return None

    def _passes(self, number: int) -> bool:
        if self._plan.has_all_trials and self._is_worth_finishing(number):
            return True
        return self._surplus(number) > 0 or self._forecast.is_level(number)

    def _is_worth_finishing(self, number: int, least: float | None = None) -> bool:
        chance = self._outlooks[number].chance_of_gain
        return chance >= (least or self._tuned.worth_finishing) or self._forecast.is_level(number)

    def _surplus(self, number: int) -> float:
        """Return by how much its chance, over that of a new trial, clears the bar."""
        tuned, forecast, plan = self._tuned, self._forecast, self._plan
        trial, rung = self._study.trials[number], forecast.rungs[number]
        goal, gone_on = forecast.levels[rung + 1], len(forecast.arrived[rung + 1])
        bar = tuned.bar + tuned.per_price * math.log(plan.price_over_a_start(trial))
        bar += tuned.per_crowding * math.log((gone_on + 1) / len(forecast.arrived[rung]))
        runs = forecast.steps / self._horizon
        bar -= tuned.per_growth * math.log(min(max(runs, 1), tuned.grown_after))
        if self._can_pause(trial) and not plan.has_all_trials:
            # Waiting loses nothing, and rivals may turn up that save the steps.
            bar += tuned.hold * plan.share_left * goal / self._horizon
            bar += max(math.log(tuned.opening * goal / max(forecast.steps, 1)), 0)
        return self._outlooks[number].promise - self._new.promise - bar

    def _is_kept(self, number: int) -> bool:
        if self._by_rung[self._forecast.rungs[number]].index(number) < self._tuned.kept_paused:
            return True
        is_leader = self._study.trials[number] is self._leader
        return is_leader or self._is_worth_finishing(number) or self._surplus(number) > 0

    def _can_pause(self, trial: TrialView) -> bool:
        # Among instances, only a trial that takes them in turn could go on later.
        study, in_turn = self._study, trial.last_step == trial.curve.steps[-1] == len(trial.curve)
        return trial.resumable and study.can_resume and (study.settings.ordered or in_turn)

    def _why_not(self, number: int) -> str:
        standing = self._forecast.standing(self._study, number)
        if not self.wants_new_trial():
            return f"{standing} What is left of the limit goes to others."
        is_likely = self._is_worth_finishing(number)
        return standing + " It waits, as rivals may yet turn up." * is_likely

    def _why_out(self, number: int) -> str:
        if number in self._forecast.too_dear:
            return _TOO_DEAR
        if number in self._odds:
            return "it is likely to be infeasible, as the complete trials nearest to it were."
        return "it has diverged." if self._study.trials[number].feasible else "it is infeasible."

    @cached_property
    def _unfinished(self) -> list[int]:
        """The trials that compete and could train on."""
        study, forecast = self._study, self._forecast
        numbers = {*forecast.paused, *(trial.number for trial in study.in_flight())}
        levels, rungs = forecast.levels, forecast.rungs
        # One whose readings end before its curve does has diverged.
        return [
            number
            for number in sorted(numbers & rungs.keys())
            if rungs[number] + 1 < len(levels) and number not in forecast.arrived[rungs[number] + 1]
        ]

    @cached_property
    def _odds(self) -> dict[int, float]:
        """Their chances of being feasible, where constraints come only after training."""
        if not self._scope.awaits_constraints:
            return dict.fromkeys(self._unfinished, 1.0)
        params = [self._study.trials[number].params for number in self._unfinished]
        chances = Feasibility.of(self._study).chances(self._study, list(params), self._tuned)
        return dict(zip(self._unfinished, chances, strict=True))

    @cached_property
    def _open(self) -> list[int]:
        """Those of them that are at least half as likely to be feasible as any other."""
        least = max(self._odds.values(), default=0) / 2
        return [number for number, odds in self._odds.items() if odds >= least]

    @cached_property
    def _outlooks(self) -> dict[int, Outlook]:
        return dict(zip(self._open, self._forecast.outlooks(self._open), strict=True))

    @cached_property
    def _new(self) -> Outlook:
        return self._forecast.outlooks([None])[0]

    @cached_property
    def _waiting(self) -> list[int]:
        return [number for number in self._open if number in self._forecast.paused]

    @cached_property
    def _by_rung(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for number in sorted(self._open, key=lambda each: -self._outlooks[each].promise):
            found[self._forecast.rungs[number]].append(number)
        return found

    @cached_property
    def _leader(self) -> TrialView | None:
        """The likeliest to end best, or to give a first result, among those that can finish."""
        trials = [self._study.trials[number] for number in self._open]
        trials = list(filter(self._plan.can_finish, trials)) or trials
        if self._scope.awaits_constraints and not self._forecast.results:
            return max(trials, key=lambda trial: self._odds[trial.number], default=None)
        return max(trials, key=lambda trial: self._outlooks[trial.number].chance, default=None)

    @cached_property
    def _keeper(self) -> TrialView | None:
        """The trial for which enough of the limit is kept: a first result, or one to gain."""
        if not self._forecast.results:
            return self._leader if self._leader and self._plan.can_finish(self._leader) else None
        worthy = (self._study.trials[n] for n in self._open if self._is_worth_finishing(n))
        trials = filter(self._plan.can_finish, worthy)
        return max(trials, key=lambda t: self._outlooks[t.number].chance_of_gain, default=None)

    @cached_property
    def _is_ending(self) -> bool:
        """Whether what is left of the limit should go on the trials that have begun."""
        leader, plan = self._leader, self._plan
        return bool(
            leader and 2 * plan.share_left < 1 and plan.runs_left(leader) < self._tuned.ending
        )
