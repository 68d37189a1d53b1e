from . import samplers, schedulers
from .analysis.advice import Finding
from .core.decisions import (
    Continue,
    Decision,
    Fork,
    Fresh,
    Pause,
    Prune,
    Restart,
    ShrinkPerturb,
)
from .core.errors import (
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
from .core.results import FrozenTrial
from .core.space import Bool, Categorical, Float, Int
from .core.states import TrialState
from .core.view import StudyView
from .operations.replay import Replay
from .operations.validation import Validation
from .programs.current import current_trial
from .programs.objective import Subprocess
from .runs.listeners import STOP, Event
from .runs.summary import RunSummary
from .samplers import (
    GpSampler,
    GridSampler,
    RandomSampler,
    Sampler,
    SobolSampler,
    TpeSampler,
)
from .schedulers import (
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
from .simulation import CurveTable, Simulation, simulate
from .study import Study, delete, load, rename
from .trial import Trial

__version__: str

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
    "Finding",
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
    "current_trial",
    "delete",
    "load",
    "rename",
    "samplers",
    "schedulers",
    "simulate",
]
