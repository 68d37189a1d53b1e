"""Population-based bandits."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from random import Random
from statistics import NormalDist
from typing import NamedTuple

from forktune.core import checks
from forktune.core.checks import Scalar
from forktune.core.ranking import Ranking, Standing
from forktune.core.records import TrialView
from forktune.core.settings import Settings
from forktune.core.space import Numeric
from forktune.core.view import StudyView
from forktune.core.wording import show
from forktune.schedulers.pbt import Exploit, Pbt

# Predictions are made inside the study's lock, so the model's size is bounded.
_MOST_OBSERVATIONS = 96
_MOST_PER_BOUNDARY = 48
_FEWEST_OBSERVATIONS = 4
_CANDIDATES = 256


class _Observation(NamedTuple):
    """One trial over one interval. `inputs` are its standing before it, then its parameters."""

    time: int
    inputs: list[float]
    gain: float


@dataclass(frozen=True)
class Pb2(Pbt):
    """`Pbt` whose explore step is a time-varying Gaussian-process bandit.

    It exploits as `Pbt` does, and takes the same arguments. A GP predicts a trial's gain over one
    interval from the time, its score before, and its numeric parameters. Scores are normal scores
    of the ranks at each boundary, so scale, outliers and NaN do not matter. The child gets the
    parameters with the highest mean plus `kappa` deviations, anywhere in their ranges; children
    that have yet to report lower the deviation near theirs. With fewer than four observations it
    falls back on `perturb`, which also changes any choice that has `frozen=False`.

    Parker-Holder et al., "Provably Efficient Online Hyperparameter Optimization with
    Population-Based Bandits", 2020.

    >>> import forktune as ft
    >>> def climb(trial):
    ...     rate = trial.suggest_float("rate", 0, 1)
    ...     height = trial.load_state(init=float)
    ...     for step in trial.steps():
    ...         height += 1 - (rate - 0.3) ** 2
    ...         trial.report(height, step, state=height)
    >>> pb2 = ft.Pb2(interval=2, sync=True)
    >>> study = ft.Study("hill", storage=":memory:", direction="maximize", horizon=4, scheduler=pb2)
    >>> _ = study.run(climb, trials=9, progress=False)
    >>> round(study.trials[-1].params["rate"], 1)
    0.3
    """

    stored_name = "Pb2"
    revision = 2

    _: KW_ONLY
    kappa: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(kappa=checks.finite("kappa", self.kappa, minimum=0))

    def can_replay(self, revision: int, settings: Settings) -> bool:
        return True  # Revision 1 recorded no kernel, and without one this fits as it did.

    def before_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> None:
        """Fit the kernel outside the study's lock, if this report is likely to lead to a fork."""
        if self.sync or not (crossed := self._crossed(study, trial, step)):
            return
        ranking, value = (
            study.ranking(crossed[-1], self.objective_index),
            values[self.objective_index],
        )
        behind = len(ranking) - ranking.better_than(value) - ranking.tied_with(value)
        if behind + 1 <= self.bottom_fraction * (len(ranking) + 1) + 1e-9:
            spaces = self._numeric(study, trial)
            observations = self._observations(study, spaces, crossed[-1] // self.interval)
            if spaces and len(observations) >= _FEWEST_OBSERVATIONS:
                _fitted_kernel(study, spaces, observations)

    def _numeric(self, study: StudyView, trial: TrialView) -> dict[str, Numeric]:
        mutable = self._mutable(study, trial)
        return {k: space for k, space in mutable.items() if isinstance(space, Numeric)}

    def _explore(
        self, study: StudyView, exploit: Exploit, rng: Random
    ) -> tuple[dict[str, Scalar], str]:
        from forktune.numerics.gp import GaussianProcess, Kernel

        donor = study.trials[exploit.donor.trial]
        mutable, now = self._mutable(study, donor), exploit.boundary // self.interval
        spaces = self._numeric(study, donor)
        observations = self._observations(study, spaces, now)
        if not spaces or len(observations) < _FEWEST_OBSERVATIONS:
            return super()._explore(study, exploit, rng)
        times, inputs, gains = zip(*observations, strict=True)
        last = study.last_computed
        if not self.sync and last and last.key.startswith(_label(spaces)):
            logs = last.value  # From just before this report.
        else:
            logs = _fitted_kernel(study, spaces, observations)
        model = GaussianProcess(inputs, gains, times, Kernel.from_logs(logs))

        before = _share_behind(study.ranking(exploit.boundary, self.objective_index), exploit.donor)
        picks = [
            *exploit.siblings[-_MOST_PER_BOUNDARY:],
            *self._unreported_children(study, exploit.boundary),
        ]
        if pending := [[before, *units] for pick in picks if (units := _units(pick, spaces))]:
            model = model.with_pending(pending, now + 1)
        candidates = [
            {name: space.from_unit(rng.random()) for name, space in spaces.items()}
            for _ in range(_CANDIDATES)
        ]
        mean, deviation = model.predict(
            [[before, *_units(each, spaces)] for each in candidates], now + 1
        )
        best = int((mean + self.kappa * deviation).argmax())
        changes = ", ".join(
            f"{name} {show(donor.params[name])} -> {show(value)}"
            for name, value in candidates[best].items()
        )
        forecast = (
            f"a gain of {mean[best]:.2f} ± {deviation[best]:.2f} from {len(observations)} intervals"
        )
        choices = {name: space for name, space in mutable.items() if name not in spaces}
        chosen, moves = self._perturbed(donor, choices, rng)
        words = ", ".join([f"{changes} (the GP expects {forecast})", *moves])
        return {**candidates[best], **chosen}, words

    def _observations(
        self, study: StudyView, spaces: dict[str, Numeric], now: int
    ) -> list[_Observation]:
        """Return the latest first. Without a barrier, some are from the coming interval."""
        observations: list[_Observation] = []
        for time in range(now + 1, max(now + 1 - _MOST_OBSERVATIONS, 0), -1):
            observations += self._over_interval(study, spaces, time)
            if len(observations) >= _MOST_OBSERVATIONS:
                break
        return observations[:_MOST_OBSERVATIONS]

    def _over_interval(
        self, study: StudyView, spaces: dict[str, Numeric], time: int
    ) -> Iterator[_Observation]:
        start = (time - 1) * self.interval
        after = study.ranking(start + self.interval, self.objective_index)
        earlier = study.ranking(start, self.objective_index)
        for place in range(0, len(after), len(after) // _MOST_PER_BOUNDARY + 1):
            trial = study.trials[after[place].trial]
            # A child began this interval with its donor's weights, and so with its standing.
            own = earlier.place_of(trial.number)
            source = (
                earlier.place_of(trial.parent) if own is None and trial.parent is not None else own
            )
            before = 0.5 if source is None else _share_behind(earlier, earlier[source])
            if units := _units(trial.params, spaces):
                gain = _normal_score(_share_behind(after, after[place])) - _normal_score(before)
                yield _Observation(time, [before, *units], gain)

    def _unreported_children(self, study: StudyView, boundary: int) -> Sequence[dict[str, Scalar]]:
        queued = (study.trials[number] for number in study.ready)
        coming = study.ranking(boundary + self.interval, self.objective_index)
        return [
            trial.params
            for trial in (*study.in_flight(), *queued)
            if trial.parent is not None
            and trial.start_step // self.interval == boundary // self.interval
            and coming.place_of(trial.number) is None
        ][:_MOST_PER_BOUNDARY]


def _fitted_kernel(
    study: StudyView, spaces: Mapping[str, Numeric], observations: list[_Observation]
) -> list[float]:
    """Return the logarithms of the kernel's parameters."""

    def fit() -> list[float]:
        from forktune.numerics.gp import GaussianProcess

        times, inputs, gains = zip(*observations, strict=True)
        return GaussianProcess.fit(inputs, gains, times).kernel.logs()

    key = f"{_label(spaces)} {zlib.crc32(repr(observations).encode())}"
    return list(study.computed(key, fit))


def _label(spaces: Mapping[str, Numeric]) -> str:
    return f"Pb2's kernel for {list(spaces)}"


def _share_behind(ranking: Ranking, standing: Standing) -> float:
    """Return the share of the ranking that is worse, counting ties as half."""
    ahead, tied = ranking.better_than(standing.value), ranking.tied_with(standing.value)
    return 1 - (ahead + tied / 2) / len(ranking)


def _normal_score(share: float) -> float:
    return NormalDist().inv_cdf(share)


def _units(params: Mapping[str, Scalar], spaces: dict[str, Numeric]) -> list[float]:
    """Return their places in [0, 1], or nothing if the trial lacks one of these parameters."""
    values = [(params.get(name), space) for name, space in spaces.items()]
    units = [space.to_unit(value) for value, space in values if isinstance(value, int | float)]
    return units if len(units) == len(spaces) else []
