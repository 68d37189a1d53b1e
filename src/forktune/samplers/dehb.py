"""The sampler that comes with `Dehb`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.records import TrialView
from forktune.core.settings import Settings
from forktune.core.view import StudyView
from forktune.numerics.atune import DEFAULT_REDUCTION_FACTOR
from forktune.numerics.brackets import bracket_ladders, bracket_of, bracket_sizes
from forktune.numerics.ladder import RungLadder
from forktune.samplers.joint import JointSampler

if TYPE_CHECKING:
    from numpy.random import Generator

    from forktune.numerics.arrays import Array
    from forktune.samplers.models.evidence import Evidence

# With a long horizon Hyperband's lowest bracket has thousands, which would never start to breed.
_LARGEST_POPULATION = 81


@dataclass(frozen=True, kw_only=True)
class DehbSampler(JointSampler):
    """Differential evolution (rand/1/bin), with one population for each of Hyperband's rungs.

    A population is the best trials at its rung, as many as the bracket that begins there would
    start. A new trial crosses a member of its own bracket's population with a mutant of three
    parents, who are the best of the rung below. Draws are random until the lowest rung is full.
    """

    stored_name = "DehbSampler"
    revision = 3

    min_resource: int = 1
    reduction_factor: int = DEFAULT_REDUCTION_FACTOR
    mutation: float = 0.5
    crossover: float = 0.5
    objective_index: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        ladder = RungLadder(self.min_resource, self.reduction_factor)
        vars(self).update(
            min_resource=ladder.min_resource,
            reduction_factor=ladder.reduction_factor,
            mutation=checks.positive("mutation", self.mutation),
            crossover=checks.finite("crossover", self.crossover, minimum=0),
            objective_index=checks.whole("objective_index", self.objective_index, minimum=0),
        )
        if self.crossover > 1:
            raise checks.refuse("crossover", "between 0 and 1", self.crossover)

    def check(self, settings: Settings) -> None:
        if (settings.horizon or 0) < self.min_resource:
            raise InvalidArgumentError(
                f"DehbSampler needs a horizon of at least {self.min_resource}. Pass horizon=."
            )
        if self.objective_index >= len(settings.directions):
            wanted = f"below {len(settings.directions)}"
            raise checks.refuse("objective_index", wanted, self.objective_index)

    def _propose(
        self, study: StudyView, trial: TrialView, evidence: "Evidence", rng: "Generator"
    ) -> "Array":
        from forktune.samplers.models.evolution import breed

        ladders = bracket_ladders(self.min_resource, self.reduction_factor, study.horizon)
        sizes = bracket_sizes(len(ladders), self.reduction_factor)
        bracket = bracket_of(study.original_name, trial.number, len(ladders), self.reduction_factor)

        def best(rung: int, size: int) -> list[int]:
            ranking = study.ranking(ladders[rung].min_resource, self.objective_index)
            size = min(max(size, 4), _LARGEST_POPULATION, len(ranking))
            return [ranking[place].trial for place in range(size)]

        if len(best(0, sizes[0])) < min(sizes[0], _LARGEST_POPULATION):
            return breed(evidence, [], [], self.mutation, self.crossover, rng)
        parents = best(max(bracket - 1, 0), sizes[bracket])
        if len(parents) < 3:
            parents = best(0, sizes[bracket])
        population = best(bracket, sizes[bracket]) or parents
        return breed(evidence, population, parents, self.mutation, self.crossover, rng)
