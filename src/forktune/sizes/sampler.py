"""The sampler of a study with sizes."""

import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from forktune.core.checks import Scalar
from forktune.core.engine.sizes import SizingSampler
from forktune.core.errors import InvalidArgumentError
from forktune.core.records import TrialView
from forktune.core.space import Numeric, Space
from forktune.core.view import StudyView
from forktune.samplers import guidance

_STRATA, _MARGIN = 6, 0.1


@dataclass(frozen=True)
class AcrossSizes(SizingSampler):
    """Chooses each trial's size and values so as to learn most about the target's, for the cost.

    The first trials are spread over the cheapest size. After that, one model of all sizes says
    which trial would most narrow the forecast: see `design`.
    """

    stored_name = "AcrossSizes"
    revision = 1

    def place(self, study: StudyView) -> dict[str, Any]:
        from forktune.sizes.planning import Situation

        sizes = zlib.crc32(repr((study.settings.sizes, study.settings.target)).encode())
        key = f"the size of trial {len(study.trials)} ({sizes:x})"
        if study.last_computed and study.last_computed.key == key:
            return dict(study.computed(key, dict))
        situation = Situation.of(study)
        return situation.opening() or dict(study.computed(key, situation.choose))

    def ran_out(self, study: StudyView) -> str | None:
        return None if study.settings.sizes else "It has no sizes to train. Pass sizes=."

    def guide(self, study: StudyView, trial: TrialView, name: str) -> str | None:
        return None if trial.proposed else guidance.guide_of(study, trial, name)

    def cautions_after(self, study: StudyView, trial: TrialView) -> list[str]:
        return guidance.cautions_about_sources(study, trial)

    def sample(self, study: StudyView, trial: TrialView, name: str, space: Space) -> Scalar:
        if name in trial.proposed:
            with suppress(InvalidArgumentError):
                return space.admit(trial.proposed[name])
        guide = self.guide(study, trial, name)
        if guide and (found := guidance.guided_value(study, trial, guide, name, space)):
            return found[0]
        # A Latin hypercube, short of the ends, which are seldom where users expect the best.
        block, turn = divmod(trial.number, _STRATA)
        stratum = study.rng(block, "strata", name).sample(range(_STRATA), _STRATA)[turn]
        unit = (stratum + study.rng(trial.number, "sample", name).random()) / _STRATA
        is_fine = isinstance(space, Numeric) and (not space.step or space.last_index() > 8)
        return space.from_unit(_MARGIN + (1 - 2 * _MARGIN) * unit if is_fine else unit)


BUILT_IN = AcrossSizes
