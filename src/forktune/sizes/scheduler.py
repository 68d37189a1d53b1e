"""What `NopScheduler` and `Auto` do in a study with sizes."""

import math
from dataclasses import dataclass

from forktune.core.capabilities import Capabilities, ScriptedSchedulerCapability
from forktune.core.decisions import CONTINUE, Decision, Prune
from forktune.core.ranking import rank_key
from forktune.core.records import TrialView
from forktune.core.scheduler import Scheduler
from forktune.core.sizes import show_size, size_key
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.core.wording import at_step, show

_CHECKS = (0.25, 0.5)
_FEWEST_PEERS = 4
_MARGIN = 4.0


@dataclass(frozen=True, kw_only=True)
class WithinSizes(Scheduler):
    """Compares a trial only with those of its size, and if it `prunes`, stops the hopeless ones.

    A forecast is fitted to the slopes around each size's best values, so trials that are merely
    worse must finish. One is pruned when it reports NaN or the worst infinity, or if at a quarter
    or half of its horizon it is behind every trial in the better half of its size's complete ones,
    by more than four times the range of that half plus half of what the best still gained. That
    needs four complete trials.
    """

    stored_name = "WithinSizes"
    revision = 1
    capabilities = Capabilities(
        forks=False, pauses=False, fans=True, scripted=ScriptedSchedulerCapability.STATELESS
    )

    prunes: bool = False

    def on_report(
        self, study: StudyView, trial: TrialView, step: int, values: tuple[float, ...]
    ) -> Decision:
        if not self.prunes:
            return CONTINUE
        sign, when = (1 if study.directions[0] == "minimize" else -1), at_step(study.unit, step)
        if not sign * values[0] < math.inf:
            return Prune(f"{when}its value is {show(values[0])}, so it has diverged.")
        if not self.judges(study, trial, step):
            return CONTINUE
        peers = _ranked_peers(study, trial)
        better = peers[: (len(peers) + 1) // 2]
        good = [sign * seen[0] for peer in better if (seen := peer.curve.at(step))]
        if len(peers) < _FEWEST_PEERS or len(good) < 2:
            return CONTINUE
        finals = [sign * (study.score(peer) or ())[0] for peer in better]
        gained = max(min(good) - finals[0], 0)
        bar = max(good) + _MARGIN * max(max(good) - min(good), finals[-1] - finals[0]) + gained / 2
        if not sign * values[0] > bar:
            return CONTINUE
        return Prune(
            f"{when}its {show(values[0])} is far behind the better half of the {len(peers)} "
            f"complete trials at {show_size(trial.size)}, the worst of which had "
            f"{show(sign * max(good))} there."
        )

    def judges(self, study: StudyView, trial: TrialView, step: int) -> bool:
        check = self.next_decision_step(study, trial, trial.step_before(step))
        return check is not None and check <= step

    def next_decision_step(self, study: StudyView, trial: TrialView, after: int) -> int | None:
        horizon = study.horizon_of(trial) if self.prunes else None
        checks = (math.ceil(share * horizon) for share in _CHECKS) if horizon else ()
        return next((step for step in checks if step > after), None)


def _ranked_peers(study: StudyView, trial: TrialView) -> list[TrialView]:
    own = size_key(trial.size)
    complete = study.by_state[TrialState.COMPLETE].values()
    peers = [t for t in complete if t.counts and t.feasible and size_key(t.size) == own]
    return sorted(
        peers, key=lambda t: (rank_key((study.score(t) or ())[0], study.directions[0]), t.number)
    )


BUILT_IN = WithinSizes
