"""The built-in schedulers, and all that is needed to write another."""

from forktune.core.capabilities import Capabilities
from forktune.core.curve import Curve, Point
from forktune.core.decisions import (
    Command,
    Continue,
    Decision,
    Fork,
    Fresh,
    Pause,
    Prune,
    Reprieve,
    Restart,
    RestartMode,
    Resume,
    ShrinkPerturb,
    Spawn,
    Stop,
)
from forktune.core.ranking import Direction, Ranking, Standing, as_loss, rank_key
from forktune.core.records import TrialView
from forktune.core.scheduler import (
    FanReportMode,
    PopulationDecision,
    PopulationReport,
    PopulationReportMode,
    Scheduler,
    ScriptedSchedulerCapability,
)
from forktune.core.settings import Limits, SchedulerState, Settings
from forktune.core.space import Numeric, Space
from forktune.core.view import StudyView
from forktune.numerics.brackets import bracket_of, crc32_ieee
from forktune.numerics.ladder import (
    DEFAULT_REDUCTION_FACTOR,
    MIN_REDUCTION_FACTOR,
    RungLadder,
    RungOccupancy,
    RungTable,
    is_promotable,
)
from forktune.schedulers.asha import AshaPruner
from forktune.schedulers.auto import Auto
from forktune.schedulers.dehb import Dehb
from forktune.schedulers.dispersion import Dispersion
from forktune.schedulers.freeze_thaw import (
    DEFAULT_FREEZE_FACTOR,
    DEFAULT_KAPPA,
    DEFAULT_MIN_POINTS,
    FREEZE_THAW_BLOB_KIND,
    FREEZE_THAW_BLOB_VERSION,
    FreezeThaw,
)
from forktune.schedulers.hyperband import HyperbandPruner
from forktune.schedulers.median import MedianPruner
from forktune.schedulers.nop import NopScheduler
from forktune.schedulers.pasha import Pasha
from forktune.schedulers.patient import Patient
from forktune.schedulers.pb2 import Pb2
from forktune.schedulers.pbt import DEFAULT_BOTTOM_FRACTION, DEFAULT_TOP_FRACTION, Pbt, TieBreak
from forktune.schedulers.perturb import DEFAULT_PERTURB_DOWN, DEFAULT_PERTURB_UP, Perturb
from forktune.schedulers.pow3 import MIN_ALPHA, REMAINING_FACTOR, Pow3Fit, fit_pow3
from forktune.schedulers.promotion import PromotionAsha
from forktune.schedulers.signed_rank import (
    DEFAULT_ALPHA,
    DEFAULT_MIN_PAIRS,
    WilcoxonReport,
    wilcoxon_signed_rank,
    wilcoxon_worse,
)
from forktune.schedulers.wilcoxon import WilcoxonPruner

__all__ = [
    "DEFAULT_ALPHA",
    "DEFAULT_BOTTOM_FRACTION",
    "DEFAULT_FREEZE_FACTOR",
    "DEFAULT_KAPPA",
    "DEFAULT_MIN_PAIRS",
    "DEFAULT_MIN_POINTS",
    "DEFAULT_PERTURB_DOWN",
    "DEFAULT_PERTURB_UP",
    "DEFAULT_REDUCTION_FACTOR",
    "DEFAULT_TOP_FRACTION",
    "FREEZE_THAW_BLOB_KIND",
    "FREEZE_THAW_BLOB_VERSION",
    "MIN_ALPHA",
    "MIN_REDUCTION_FACTOR",
    "REMAINING_FACTOR",
    "AshaPruner",
    "Auto",
    "Capabilities",
    "Command",
    "Continue",
    "Curve",
    "Decision",
    "Dehb",
    "Direction",
    "Dispersion",
    "FanReportMode",
    "Fork",
    "FreezeThaw",
    "Fresh",
    "HyperbandPruner",
    "Limits",
    "MedianPruner",
    "NopScheduler",
    "Numeric",
    "Pasha",
    "Patient",
    "Pause",
    "Pb2",
    "Pbt",
    "Perturb",
    "Point",
    "PopulationDecision",
    "PopulationReport",
    "PopulationReportMode",
    "Pow3Fit",
    "PromotionAsha",
    "Prune",
    "Ranking",
    "Reprieve",
    "Restart",
    "RestartMode",
    "Resume",
    "RungLadder",
    "RungOccupancy",
    "RungTable",
    "Scheduler",
    "SchedulerState",
    "ScriptedSchedulerCapability",
    "Settings",
    "ShrinkPerturb",
    "Space",
    "Spawn",
    "Standing",
    "Stop",
    "StudyView",
    "TieBreak",
    "TrialView",
    "WilcoxonPruner",
    "WilcoxonReport",
    "as_loss",
    "bracket_of",
    "crc32_ieee",
    "fit_pow3",
    "is_promotable",
    "rank_key",
    "wilcoxon_signed_rank",
    "wilcoxon_worse",
]

# By the name that the log stores.
BUILT_IN: dict[str, type[Scheduler]] = {
    kind.stored_name: kind
    for kind in (
        AshaPruner,
        Auto,
        Dehb,
        FreezeThaw,
        HyperbandPruner,
        MedianPruner,
        NopScheduler,
        Pasha,
        Patient,
        Pb2,
        Pbt,
        PromotionAsha,
        WilcoxonPruner,
    )
}
