"""Borrowing a sampler of Optuna's."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import optuna
from optuna import samplers
from optuna.samplers._lazy_random_state import LazyRandomState

from forktune.core import checks, sampler
from forktune.core.checks import Scalar
from forktune.core.records import TrialView
from forktune.core.settings import Recipe
from forktune.core.space import Float, Int, Space
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import Caution
from forktune.integrations.optuna._translation import (
    STATES,
    constraint_attrs,
    to_distribution,
    to_optuna,
)

_FINITE = (samplers.GridSampler, samplers.BruteForceSampler)
# These keep their memory in Optuna's storage. Proposing for each past trial again rebuilds it.
_STATEFUL = (
    samplers.CmaEsSampler,
    samplers.NSGAIISampler,
    samplers.NSGAIIISampler,
    samplers.QMCSampler,
)
_SAMPLED = 0


class Sampler(sampler.Sampler):
    """Has one of Optuna's samplers choose the parameters.

    It sees every trial but added ones, with paused ones as pruned. Each draw is seeded from the
    study's seed, the sampler's own, the trial and the parameter, so a reopened study or a second
    driver does not repeat the first draws. The log cannot make it again: pass it on reopening.

    >>> import forktune as ft
    >>> grid = Sampler(optuna.samplers.GridSampler({"x": [1, 2, 3]}))
    >>> study = ft.Study("borrowed", storage=":memory:", sampler=grid)
    >>> _ = study.run(lambda trial: trial.suggest_int("x", 0, 9), progress=False)
    >>> sorted(trial.value for trial in study.trials)
    [1.0, 2.0, 3.0]
    """

    uses_learn_from = False

    def __init__(self, optuna_sampler: samplers.BaseSampler) -> None:
        if not isinstance(optuna_sampler, samplers.BaseSampler):
            wanted = "an instance such as optuna.samplers.TPESampler()"
            raise checks.refuse("The sampler", wanted, optuna_sampler)
        self._sampler = optuna_sampler
        self._generators = [(each, _own_seed(each)) for each in _generators(optuna_sampler)]
        self.finite = isinstance(optuna_sampler, _FINITE)

    def recipe(self) -> Recipe:
        # Its bare name would be taken for the built-in base class.
        name = "forktune.integrations.optuna.Sampler"
        return Recipe(name, {"optuna_sampler": type(self._sampler).__name__})

    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Any:
        optuna_trial = self._optuna_copy(study).optuna_trial(study, trial)
        self._seed(study, trial, "sample", name)
        return _suggest(optuna_trial, name, space)

    def reserve(self, study: StudyView) -> int:
        """Return a fixed ticket, which only tells sampled trials from forks and enqueued ones."""
        return _SAMPLED

    def ran_out(self, study: StudyView) -> str | None:
        if self.finite and self._optuna_copy(study).stopped:
            return f"Optuna's {type(self._sampler).__name__} has tried every point."
        return None

    def cautions_after(self, study: StudyView, trial: TrialView) -> list[str]:
        message = (
            "Optuna's sampler does not learn from added trials, since they have no ranges. "
            "forktune's own samplers do."
        )
        return (
            [Caution("optuna-differs", message)]
            if self._optuna_copy(study).lacks_added_trials
            else []
        )

    def _optuna_copy(self, study: StudyView) -> "_OptunaCopy":
        return study.index(self, lambda: _OptunaCopy(self._sampler, self._seed, study))

    def _seed(self, study: StudyView, trial: TrialView, *purpose: str) -> None:
        for index, (generator, own_seed) in enumerate(self._generators):
            generator.rng.seed(study.rng(trial.number, *purpose, index, own_seed).getrandbits(32))


class _OptunaCopy(optuna.Study):
    """An Optuna study in memory, which the view keeps in step with the real one."""

    def __init__(
        self, borrowed: samplers.BaseSampler, reseed: Callable[..., None], study: StudyView
    ) -> None:
        self._memory = optuna.storages.InMemoryStorage()
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # It would announce a new study.
        optuna.create_study(storage=self._memory, study_name="", directions=study.directions)
        optuna.logging.set_verbosity(verbosity)
        super().__init__("", self._memory, borrowed, optuna.pruners.NopPruner())
        self._reseed = reseed
        self._optuna_trials: dict[int, optuna.Trial] = {}
        self.stopped = self.lacks_added_trials = False

    def stop(self) -> None:
        self.stopped = True

    def optuna_trial(self, study: StudyView, trial: TrialView) -> optuna.Trial:
        if trial.number not in self._optuna_trials:
            if trial.ticket is None:
                self.enqueue_trial({})  # So that it uses up no point of a grid.
            self._reseed(study, trial, "start")
            self._optuna_trials[trial.number] = optuna_trial = self.ask()
            if isinstance(self.sampler, _STATEFUL):
                _ = optuna_trial.relative_params
        return self._optuna_trials[trial.number]

    def update(self, study: StudyView, trial: TrialView) -> None:
        self.lacks_added_trials |= trial.source == "added"
        if not trial.spaces:
            return
        optuna_trial = self.optuna_trial(study, trial)
        # Changed in place, because Optuna has no call by which a stopped trial resumes. In a
        # storage of one study, a trial's number is its id.
        record = self._memory.get_trial(optuna_trial.number)
        for name, space in trial.spaces.items():
            record.params[name] = to_optuna(trial.params[name])
            record.distributions[name] = to_distribution(space)
        record.user_attrs = dict(trial.attrs)
        record.intermediate_values = trial.reports if len(study.directions) == 1 else {}
        record.state, record.values = optuna.trial.TrialState.RUNNING, None
        record.system_attrs |= constraint_attrs(trial.constraints)
        if trial.discarded:
            self.tell(optuna_trial, None, optuna.trial.TrialState.FAIL)
        elif STATES[trial.state].is_finished():
            values = trial.final_values if trial.state is TrialState.COMPLETE else None
            self.tell(optuna_trial, values, STATES[trial.state])


def _suggest(optuna_trial: optuna.Trial, name: str, space: Space) -> Scalar:
    if isinstance(space, Int):
        high = int(space.fit(space.high))
        return optuna_trial.suggest_int(name, space.low, high, step=space.step, log=space.log)
    if isinstance(space, Float):
        top = space.fit(space.high)
        return optuna_trial.suggest_float(name, space.low, top, step=space.step, log=space.log)
    choice: Scalar = optuna_trial.suggest_categorical(name, [*map(to_optuna, space.options)])
    return choice


def _generators(borrowed: samplers.BaseSampler) -> Iterator[LazyRandomState]:
    for part in vars(borrowed).values():
        if isinstance(part, samplers.BaseSampler):
            yield from _generators(part)
        elif isinstance(part, LazyRandomState):
            yield part


def _own_seed(generator: LazyRandomState) -> int:
    """Return a number that stands for the sampler's `seed=`, or 0 if it was given none."""
    unseeded = generator._rng is None  # noqa: SLF001 - Optuna has no public way to ask.
    return 0 if unseeded else int(copy.deepcopy(generator.rng).randint(2**31))
