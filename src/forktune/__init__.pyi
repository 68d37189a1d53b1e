from . import samplers, schedulers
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
from .core.result import FrozenTrial
from .core.space import Bool, Categorical, Float, Int
from .core.states import TrialState
from .core.view import StudyView
from .diagnostics.advice import Finding
from .diagnostics.warning import silence
from .programs.current import current_trial
from .programs.objective import Subprocess
from .running.listeners import STOP, Event
from .running.summary import RunSummary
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
from .sizes.forecast import Forecast
from .study import Study, delete, load, rename
from .study.replay import Replay
from .study.validation import Validation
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
    "Forecast",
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
    "silence",
    "simulate",
]
