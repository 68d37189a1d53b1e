"""Hyperparameter tuning with trials that can be pruned, paused, resumed and forked."""

from forktune.core.decisions import (
    Continue,
    Decision,
    Fork,
    Fresh,
    Pause,
    Prune,
    Restart,
    ShrinkPerturb,
)
from forktune.core.errors import (
    ForktuneError,
    ForktuneWarning,
    InvalidArgumentError,
    MissingExtraError,
    NoResultError,
    NotReady,
    RunFailedError,
    SchedulerError,
    StaleAttemptError,
    StorageError,
    VerificationError,
)
from forktune.core.results import FrozenTrial
from forktune.core.space import Bool, Categorical, Float, Int
from forktune.core.states import TrialState
from forktune.core.view import StudyView
from forktune.programs.objective import Subprocess
from forktune.runtime.listeners import STOP, Event
from forktune.runtime.replay import Replay, Validation
from forktune.runtime.summary import RunSummary
from forktune.samplers import (
    GpSampler,
    GridSampler,
    RandomSampler,
    Sampler,
    SobolSampler,
    TpeSampler,
)
from forktune.schedulers import (
    AshaPruner,
    Auto,
    Dehb,
    Dispersion,
    FreezeThaw,
    HyperbandPruner,
    MedianPruner,
    NopScheduler,
    Pasha,
    Patient,
    Pb2,
    Pbt,
    Perturb,
    PromotionAsha,
    Scheduler,
    WilcoxonPruner,
)
from forktune.simulation import CurveTable, Simulation, simulate
from forktune.study import Study, load
from forktune.trial import Trial

__version__ = "0.1.0"

__all__ = [
    "STOP",
    "AshaPruner",
    "Auto",
    "Bool",
    "Categorical",
    "Continue",
    "CurveTable",
    "Decision",
    "Dehb",
    "Dispersion",
    "Event",
    "Float",
    "Fork",
    "ForktuneError",
    "ForktuneWarning",
    "FreezeThaw",
    "Fresh",
    "FrozenTrial",
    "GpSampler",
    "GridSampler",
    "HyperbandPruner",
    "Int",
    "InvalidArgumentError",
    "MedianPruner",
    "MissingExtraError",
    "NoResultError",
    "NopScheduler",
    "NotReady",
    "Pasha",
    "Patient",
    "Pause",
    "Pb2",
    "Pbt",
    "Perturb",
    "PromotionAsha",
    "Prune",
    "RandomSampler",
    "Replay",
    "Restart",
    "RunFailedError",
    "RunSummary",
    "Sampler",
    "Scheduler",
    "SchedulerError",
    "ShrinkPerturb",
    "Simulation",
    "SobolSampler",
    "StaleAttemptError",
    "StorageError",
    "Study",
    "StudyView",
    "Subprocess",
    "TpeSampler",
    "Trial",
    "TrialState",
    "Validation",
    "VerificationError",
    "WilcoxonPruner",
    "load",
    "simulate",
]
