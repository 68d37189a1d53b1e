"""The facts about a study that several views of the report share."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from forktune.core import lookup, standings
from forktune.core.records import TrialView
from forktune.core.result import Result, result_of
from forktune.core.scheduler import Scheduler
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.driver.driver import Driver
from forktune.driver.expired_leases import live_owners, trials_left
from forktune.report.shortening import told_apart
from forktune.results import facts
from forktune.results.chronicle import Chronicle
from forktune.results.masking import Mask
from forktune.results.text import short

T = TypeVar("T")

_MOST_LINEAGES = 40
_MOST_MARKS = 40
_LONGEST_LABEL = 36
# Enough trials to meet every bracket of a scheduler that has several.
_TRIALS_ASKED = 32


class ReportContext:
    """Computes each shared fact once. Use it within the `driver.reading()` that gave the view.

    With a `focus`, that trial takes the winner's place. A `chronicle` from an earlier look saves
    reading the log from its start. `live` are the owners that were alive before the view was read:
    a run that has ended since did not die.
    """

    def __init__(
        self,
        driver: Driver,
        view: StudyView,
        focus: TrialView | None = None,
        chronicle: Chronicle | None = None,
        live: frozenset[str] = frozenset(),
    ) -> None:
        self.mask = Mask.of(view)
        self.view = self.mask.view(view)
        self.live = live | driver.use_log(lambda: live_owners(driver.log))
        self.live_runs = [run for owner, run in view.runs.items() if owner in self.live]
        # The trials that the log has as running, though their run has died.
        self.interrupted = trials_left(view, self.live)
        self.several = len(view.directions) > 1
        self._driver = driver
        self._results: dict[int, Result] = {}
        self._value_labels: dict[str, dict[str, str]] = {}
        self._focus = focus and self.view.trials[focus.number]
        self._chronicle = chronicle or Chronicle(view.settings)

    @cached_property
    def chronicle(self) -> Chronicle:
        return self._chronicle.caught_up(self.view, self._driver.events)

    @cached_property
    def scheduler(self) -> Scheduler | None:
        return self._driver.plugins.scheduler_if_known(self.view.settings.scheduler)

    @cached_property
    def leaders(self) -> list[TrialView]:
        """The winner, or with several objectives the Pareto front."""
        if self._focus:
            return [self._focus]
        if self.several:
            return [self.view.trials[number] for number in self.view.leaders]
        return [best] if (best := standings.best(self.view)) else []

    @property
    def leaders_name(self) -> str:
        if self._focus:
            return f"trial {self._focus.number}"
        return "Pareto front" if self.several else "winner"

    @cached_property
    def lineages(self) -> list[list[TrialView]]:
        leaders = evenly_spaced(self.leaders, _MOST_LINEAGES)
        return [lookup.lineage(self.view, leader) for leader in leaders]

    @property
    def lineages_name(self) -> str:
        return f"{self.leaders_name}'s lineage" if self.view.forks else self.leaders_name

    @cached_property
    def leading(self) -> dict[int, float]:
        """The trials on a leader's lineage, each with the step at which the lineage leaves it."""
        until: dict[int, float] = {}
        for line in self.lineages:
            forks = [child.origin.parent_step for child in line if child.origin]
            for trial, step in zip(line, [*forks, math.inf], strict=True):
                until[trial.number] = max(until.get(trial.number, step), step)
        return until

    @cached_property
    def scores(self) -> dict[int, tuple[float, ...]]:
        """By trial. Discarded ones have none here, so that no plot draws them."""
        scores = ((t.number, self.view.score(t)) for t in self.view.trials if not t.discarded)
        return {number: score for number, score in scores if score}

    def ranked(self, objective_index: int = 0) -> list[TrialView]:
        """Return the trials that have a score, best first."""
        ordered = standings.ordered(self.view, objective_index)
        placed = {trial.number for trial in ordered}
        return [*ordered, *(self.view.trials[n] for n in self.scores if n not in placed)]

    def result(self, trial: TrialView) -> Result:
        if trial.number not in self._results:
            self._results[trial.number] = result_of(self.view, trial)
        return self._results[trial.number]

    def scored_step(self, trial: TrialView) -> int:
        """Return where along the steps its score belongs."""
        step = self.result(trial).step
        return self.reached(trial) if step is None else step

    def state_of(self, trial: TrialView) -> str:
        return "interrupted" if trial.number in self.interrupted else trial.state.value

    def is_feasible(self, trial: TrialView) -> bool:
        return not self.view.has_constraints or self.result(trial).feasible

    def reached(self, trial: TrialView) -> int:
        return standings.reached(self.view, trial)

    @cached_property
    def furthest(self) -> int:
        return max(map(self.reached, self.view.trials), default=0)

    @cached_property
    def param_names(self) -> list[str]:
        return facts.names_in(trial.params for trial in self.view.trials)

    def setting(self, name: str, value: object) -> tuple[str, str]:
        """Return a parameter's name and value, short enough for a label, and still distinct."""
        text = short(value)
        if len(text) > _LONGEST_LABEL and name not in self._value_labels:
            values = (trial.params[name] for trial in self.view.trials if name in trial.params)
            self._value_labels[name] = told_apart(map(short, values), _LONGEST_LABEL)
        return self.name_labels[name], self._value_labels.get(name, {}).get(text, text)

    @cached_property
    def name_labels(self) -> dict[str, str]:
        return told_apart(self.param_names, _LONGEST_LABEL)

    def sample(self, trials: Iterable[TrialView], most: int) -> set[int]:
        """Choose up to `most` trials to draw. Those on a leader's lineage are always drawn."""
        numbers = self.by_drawing_priority(trials, most)
        return {*numbers[:most], *self.leading.keys() & numbers}

    def by_drawing_priority(self, trials: Iterable[TrialView], room: int) -> list[int]:
        """Order trials for drawing: leading, some running, the best, then the rest shuffled."""
        running = list(self.view.by_state[TrialState.RUNNING])[: room // 4]
        best = [trial.number for trial in self._best_first[: room // 10]]
        first = {*self.leading, *running, *best}
        # A fixed shuffle, so that a live page keeps drawing the same ones.
        return sorted(
            (trial.number for trial in trials),
            key=lambda number: (number not in first, number * 2654435761 % 2**32),
        )

    @cached_property
    def marks(self) -> list[int]:
        """The scheduler's rungs or boundaries, unless it may act at any step."""
        view = self.view
        if not view.settings.ordered:
            return []
        last = view.horizon or self.furthest + 1
        if self.scheduler:
            asked = view.trials[:_TRIALS_ASKED]
            steps = {step for trial in asked for step in self._decision_steps(trial, last)}
        else:
            steps = {trial.origin.parent_step for trial in view.trials if trial.origin}
            steps |= set(map(self.reached, view.by_state[TrialState.PRUNED].values()))
        return sorted(steps) if len(steps) <= _MOST_MARKS else []

    @cached_property
    def _best_first(self) -> list[TrialView]:
        return self.ranked()

    def _decision_steps(self, trial: TrialView, last: int) -> list[int]:
        assert self.scheduler is not None
        steps = [0]
        while (step := self.scheduler.next_decision_step(self.view, trial, steps[-1])) is not None:
            if step >= last:
                break
            steps.append(step)
            if len(steps) > _MOST_MARKS or (len(steps) > 3 and step - steps[-3] <= 2):
                return []
        return steps[1:]


def without_folders(failure: str) -> str:
    """Remove the folder of a program's log, which would fill the panel, and may name a server."""
    return re.sub(r"(?<=Log: )/.*/", "", failure)


def evenly_spaced(items: Sequence[T], most: int) -> list[T]:
    """Return at most `most` items, evenly spaced, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[place * (len(items) - 1) // (most - 1)] for place in range(most)]
