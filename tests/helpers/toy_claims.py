"""What a study says of its trials, held against the toy objective's own account."""

import math
import statistics
from dataclasses import replace
from pathlib import Path

from toy_model import as_model, read_model

import forktune as ft


class Untrue(AssertionError):
    """Its first argument names the rule that is broken, and the others are the evidence."""


def expect(condition, rule, *evidence):
    if not condition:
        raise Untrue(rule, *evidence)


def same(one, other):
    """Equal but for the rounding of a mean, and NaN is NaN."""
    ones, others = (each if isinstance(each, tuple | list) else [each] for each in (one, other))
    return len(ones) == len(others) and all(
        a == b
        or (None not in (a, b) and (math.isclose(a, b, rel_tol=1e-12) or (a != a and b != b)))
        for a, b in zip(ones, others, strict=True)
    )


def or_none(call, *arguments):
    try:
        return call(*arguments)
    except ft.NoResultError:
        return None


class Claims:
    """The study at one moment."""

    def __init__(self, user, study):
        self.user, self.study, self.habits = user, study, user.scenario.habits
        self.trials, self.several = study.trials, len(study.directions) > 1
        self.best = or_none(lambda: study.best)
        self.signs = [1 if direction == "minimize" else -1 for direction in study.directions]
        # By trial, the report that each replicate's result is of, and whether it gave its weights.
        self.reports, self.has_weights = {}, {}

    @property
    def winners(self):
        return self.study.pareto_front if self.several else [self.best] * bool(self.best)

    def check(self, earlier):
        """Check all that is said, and return how many weights that took."""
        for trial in self.trials:
            if trial.number in self.user.added:
                expect(trial.values == self.user.added[trial.number], "an added value changed")
                self._check_no_weights(trial)
            elif trial.values is not None and trial.state != "failed":
                self._check_result(trial)
        self._check_winners()
        self._check_weights_are_kept()
        if earlier:
            self._check_nothing_is_destroyed(earlier)
        return sum(self.has_weights.values())

    def loss(self, values):
        first = values[0] if isinstance(values, tuple) else values
        return math.inf if math.isnan(first) else self.signs[0] * first

    def calls_of(self, number, replicate):
        calls = self.user.objective.calls
        return [call for call in calls if (call.trial, call.replicate) == (number, replicate)]

    def check_weights(self, source, load_state, place, report):
        """Return whether weights are handed out. If so, they must be the report's."""
        if place is None:
            expect(or_none(load_state) is None, f"{source} gives state, but no checkpoint")
            return False
        if self.habits.saves in ("state", "attach"):
            model = as_model(load_state())
            expect(model == report.weights, f"{source} gives other weights", model, report)
        model = read_model(place)
        expect(model == report.weights, f"{source} gives other weights", model, report)
        return True

    def check_schedule(self, source, stages, reports):
        furthest = max((report.model for report in reports), key=lambda model: model.step)

        def follows(model):
            said = [[p for start, p in stages if start <= step][-1] for step in range(model.step)]
            return all(a.items() <= b.items() for a, b in zip(model.history, said, strict=True))

        # A replicate that had returned before its fan was forked changes course sooner.
        each_or_some = any if {"break", "break unreported"} & {*self.habits.fates} else all
        is_true = each_or_some(follows(report.model) for report in reports)
        expect(is_true, f"{source} is not what ran", stages)
        is_reached = stages[-1][0] < max(furthest.step, 1)
        expect(is_reached, f"{source} has a stage that the weights never saw", stages, furthest)

    def _check_result(self, trial):
        replicates = range(len(trial.replicate_values))
        reports = [self._report_behind(trial, index) for index in replicates]
        if None in reports:  # It returned a value, and never reported.
            return
        self.reports[trial.number] = reports
        if len(reports) > 1:
            self._check_aggregate(trial)
        norm = statistics.fmean(report.model.chance("norm") for report in reports)
        if all(report.trial == trial.number for report in reports) and len(reports) == 1:
            expect(same(trial.metrics[trial.step]["norm"], norm), "the metrics are another step's")
        self._check_constraints(trial, reports)
        self.check_schedule("schedule", self.study.schedule(trial.number), reports)
        given = [self._check_weights_of(trial, *each) for each in enumerate(reports)]
        self.has_weights[trial.number] = all(given)

    def _check_weights_of(self, trial, replicate, report):
        study, which = self.study, (trial.number, replicate)
        shown = trial.checkpoints[replicate]
        if shown:
            expect(Path(shown).exists(), "a trial names a checkpoint that is gone", trial)
            expect(read_model(shown) == report.weights, "a trial names another checkpoint", trial)
        place = or_none(study.fetch_checkpoint, *which)
        return self.check_weights("the study", lambda: study.load_state(*which), place, report)

    def _check_no_weights(self, trial):
        expect(not or_none(self.study.fetch_checkpoint, trial.number), "an added trial has weights")

    def _report_behind(self, trial, replicate):
        """Find the report that the study says a result is of, and check that it is right."""
        value, is_fan = trial.replicate_values[replicate], len(trial.replicate_values) > 1
        calls = self.calls_of(trial.number, replicate)
        known = self._reports_up_to(trial, replicate)
        ended = [call for call in calls if call.ending == "returned"]
        if value is None:
            has_reported = any(call.reports for call in calls)
            expect(is_fan and not has_reported, "a result has no value", trial)
            return None
        found = [each for each in known if same(each.value, value)]
        if not found or (not is_fan and all(each.model.step != trial.step for each in found)):
            # A value that was only returned belongs to the last report.
            call = next((call for call in reversed(ended) if same(call.returned, value)), None)
            trained_on = calls[calls.index(call) + 1 :] if call else []
            found = [each for each in found if not any(each in c.reports for c in trained_on)]
            expect(call and not found, "the value is not that of its step", trial, trial.reports)
            before = [each for each in known if each.model.step <= trial.start_step]
            own = [report for each in calls[: calls.index(call) + 1] for report in each.reports]
            found = (before + own)[-1:]
            if not own:
                return None
            if call.moved_on and call.reports and self.habits.saves in ("state", "attach"):
                found = [replace(found[0], weights=None)]
        at_its_step = [each for each in found if each.model.step == trial.step]
        found = at_its_step if at_its_step or not is_fan else found
        expect(found, "a returned value is not the last report's", trial, trial.reports)
        report = self._the_one_saved(trial, replicate, found)
        if not is_fan:
            self._check_it_is_the_right_report(trial, report, known, calls)
        for call in (each for each in ended if each.saved_at_the_end):
            # What is saved after the loop is the model of the last report, or of a later value.
            is_later = same(call.returned, value) and not same(report.value, value)
            if is_later or call.saved_at_the_end == report.model:
                report = replace(report, weights=call.saved_at_the_end)
        return report

    def _the_one_saved(self, trial, replicate, found):
        """A step that was trained twice can tie with itself. Either model is then true."""
        if len(found) > 1 and self.habits.jitters:
            place = or_none(self.study.fetch_checkpoint, trial.number, replicate)
            found = [each for each in found if place and each.model == read_model(place)] or found
        return found[-1]

    def _reports_up_to(self, trial, replicate):
        """Its own reports, after those of its ancestors that its weights went through."""
        own = [each for call in self.calls_of(trial.number, replicate) for each in call.reports]
        if not trial.start_step:
            return own
        inherited = self._reports_up_to(self.trials[trial.parent], replicate)
        until = own[0].model.step - 1 if own else trial.start_step
        return [each for each in inherited if each.model.step <= until] + own

    def _check_it_is_the_right_report(self, trial, report, known, calls):
        if not trial.reports:
            return
        # A trial that a raised horizon reopened may stand on the result that it had.
        is_simple = not self.user.done & {"raise horizon", "interrupt", "resume", "clean"}
        is_simple &= self.habits.save_every == 1 and self.habits.saves not in (None, "at the end")
        returned = calls[-1].returned if trial.state == "complete" else None
        is_other = returned is not None and not any(same(returned, e.value) for e in known)
        is_late = self.habits.constraint and self.habits.constrains_after_reporting
        if is_late and not report.told_constraints:
            return  # It was stopped first, and the value before stays in force.
        if self.habits.constraint == "last" and self.user.score != "last":
            return  # Only the last report is known to meet it.
        if self.user.score == "best" and not (is_other and same(trial.value, returned)):
            for each in known:
                is_stored = same(trial.reports.get(each.model.step), each.value)
                counts = each.trial == trial.number and is_stored and self._is_known_to_fit(each)
                if counts and not self.habits.jitters and not math.isnan(each.value):
                    is_better = self.loss(each.value) < self.loss(report.value)
                    fits = self._is_known_to_fit(report)
                    expect(fits and not is_better, "a better report is passed over", trial, each)
        elif is_simple and returned is not None and (is_other or self.user.score == "last"):
            expect(same(trial.values, returned), "the value is not what it returned", trial)
        if self.user.score == "last" and is_simple:
            last = max(trial.reports)
            is_last = returned is None or is_other or same(returned, trial.reports[last])
            expect(trial.step == last or not is_last, "the result is not the last report", trial)

    def _is_known_to_fit(self, report):
        if self.habits.constraint is None:
            return True
        return report.told_constraints and report.constraints["size"] <= 0

    def _check_aggregate(self, trial):
        if trial.state == "complete" and not self.habits.fates:
            ends = {max(reports, default=0) for reports in trial.replicate_reports}
            expect(len(ends) == 1, "a fan's replicates trained to different horizons", trial)
        rows = [each if self.several else (each,) for each in trial.replicate_values]
        for value, sign, column in zip(trial.values, self.signs, zip(*rows), strict=True):  # noqa: B905
            combine = {
                "mean": statistics.fmean,
                "median": statistics.median,
                "worst": max if sign > 0 else min,
            }[self.user.scenario.aggregate]
            is_true = any(map(math.isnan, column)) or same(value, combine(column))
            expect(is_true, "a fan's value is not that of its replicates", trial, column)

    def _check_constraints(self, trial, reports):
        sizes = [report.constraints["size"] for report in reports]
        if all(report.told_constraints for report in reports):
            expect(trial.constraints, "a constraint is lost", trial)
            is_true = trial.constraints == {"size": max(sizes)}
        else:
            # One that is set after each report stays in force where the trial was stopped first.
            is_true = not trial.constraints or trial.constraints["size"] in sizes
            is_true |= self.habits.constrains_after_reporting
        expect(is_true, "the constraints are another step's", trial, trial.constraints, sizes)
        is_broken = trial.constraints.get("size", 0) > 0
        expect(not (is_broken and trial.feasible), "a trial that breaks its limit is feasible")
        if self.habits.constraint == "last" and trial.state == "complete":
            is_told = not self.user.scenario.constrains_later
            expect(trial.constraints or not is_told, "a constraint that is set last is lost", trial)

    def _may_win(self, trial):
        calls = [self.calls_of(trial.number, index) for index in range(len(trial.checkpoints))]
        is_rejected = trial.state == "pruned" and "It diverged." in trial.reason and any(calls)
        has_value = trial.values is not None and not any(map(math.isnan, trial.values))
        counts = not (trial.discarded or trial.state == "failed" or is_rejected)
        return has_value and counts and trial.constraints.get("size", 0) <= 0

    def _check_winners(self):
        eligible = list(filter(self._may_win, self.trials))
        known = [trial for trial in eligible if trial.constraints]
        by_best = self.user.score == "best"
        # No order is promised among trials whose constraint is unknown.
        is_constrained = any(
            trial.constraints or trial.unknown_constraints for trial in self.trials
        )
        ranked = known if is_constrained else eligible
        rivals = [trial for trial in ranked if by_best or trial.state == "complete"]
        if known or self.habits.constraint is None:
            expect(self.winners or not rivals, "there is a result, but no winner", rivals)
        for winner in self.winners:
            expect(repr(winner) == repr(self.trials[winner.number]), "a winner differs from itself")
            expect(self._may_win(winner), "a trial wins that must not", winner)
            is_known = winner.constraints or not (rivals if self.several else known) or not known
            expect(is_known, "an unknown constraint beats one that is met", winner)
            for rival in rivals:
                # After a raised horizon, longer training ranks first.
                is_level = by_best or "raise horizon" not in self.user.done
                is_level |= (rival.step or 0) >= (winner.step or math.inf) >= self.study.horizon
                expect(not (is_level and self._beats(rival, winner)), "a rival wins", rival, winner)
        if self.best:
            top = self.study.top(len(self.trials))
            expect(top[0].number == self.best.number, "top does not begin with the best")
            for trial in top:
                expect(repr(trial) == repr(self.trials[trial.number]), "top differs from trials")
                expect(not trial.discarded and trial.state != "failed", "top has a void trial")
            fit = [self._may_win(trial) for trial in top if trial.constraints or not is_constrained]
            expect(fit == sorted(fit, reverse=True) or self.habits.fates, "top is out of order")

    def _beats(self, one, other):
        gains = [s * (b - a) for s, a, b in zip(self.signs, one.values, other.values, strict=True)]
        return min(gains) >= 0 and max(gains) > 0

    def is_owed_weights(self, trial):
        """Whether the user has done all that it takes to have the weights of its result."""
        reports = self.reports.get(trial.number, [])
        if self.habits.saves == "one file" or not (reports and all(e.weights for e in reports)):
            return False
        if any(report.trial != trial.number for report in reports):
            return False  # It returned an ancestor's value, whose weights are that ancestor's.
        calls = (call for call in self.user.objective.calls if call.trial == trial.number)
        endings = {each.ending for each in calls}
        # A fan that was pruned loses the weights of the replicates that had already returned.
        was_out = "raised" in endings or (len(reports) > 1 and self.habits.saves == "at the end")
        if "rejected" in endings or ("resume" in self.user.done and was_out):
            return False  # It counts for nothing, or did not until the user resumed it.
        if self.user.score == "best" and self.habits.saves != "at the end":
            return True
        for index, report in enumerate(reports):
            calls = [call for call in self.calls_of(trial.number, index) if call.reports]
            if not calls or calls[-1].reports[-1].model != report.model:
                return False  # Under "last", it returned an earlier value.
            moved_on = self.calls_of(trial.number, index)[-1].moved_on
            if moved_on and not same(report.value, trial.replicate_values[index]):
                return (
                    False  # It trained on, and returned the value of weights that it never saved.
                )
        return True

    def _check_weights_are_kept(self):
        user = self.user
        room = user.keep_best - len(user.discarded)
        if user.discarded and (self.several or room < 1 or "clean" in user.done):
            return
        if self.several and "raise horizon" in user.done:
            return  # While the front trains on, those that it beat take its place.
        trained_since = {call.trial for call in user.objective.calls[user.calls_before_raising :]}
        for winner in filter(self.is_owed_weights, self.winners):
            # One that was left behind may move up, when those that trained on got worse.
            if winner.number in trained_since or user.score == "best" or not trained_since:
                expect(self.has_weights[winner.number], "the winner has no weights", winner)
        if self.best and not user.done & {"raise horizon", "resume", "clean"}:
            for trial in filter(self.is_owed_weights, self.study.top(room)):
                if self._may_win(trial) and (user.score == "best" or trial.state == "complete"):
                    expect(self.has_weights[trial.number], "a runner-up has no weights", trial)

    def _check_nothing_is_destroyed(self, earlier):
        """The best weights so far last until better ones exist. Only `clean` may take them."""
        old = earlier.best
        if not (old and earlier.has_weights.get(old.number)) or self.habits.saves == "one file":
            return
        now = self.trials[old.number]
        is_settled = self.user.score == "best" or old.state == "complete"
        if not is_settled or (not self._may_win(now) and not now.discarded):
            return
        if now.discarded and "clean" in self.user.done:
            return
        if self.habits.save_every > 1 and now.step != old.step:
            return  # A trial keeps only its result's weights, though a better report had none.
        is_bettered = any(
            self.has_weights.get(trial.number)
            and self._may_win(trial)
            and (
                self.loss(trial.values) <= self.loss(old.values)
                or (trial.constraints and not old.constraints)
            )
            for trial in self.trials
        )
        is_there = all(Path(place).exists() for place in old.checkpoints)
        is_cleaned = {"clean", "raise horizon"} <= self.user.done
        expect(is_there or is_bettered or is_cleaned, "the best weights are destroyed", old, now)
