"""The built-in schedulers, and all that is needed to write another."""

import types
import typing

from forktune.core.capabilities import Capabilities as Capabilities
from forktune.core.capabilities import FanReportMode as FanReportMode
from forktune.core.capabilities import PopulationReportMode as PopulationReportMode
from forktune.core.capabilities import ScriptedSchedulerCapability as ScriptedSchedulerCapability
from forktune.core.curve import Curve as Curve
from forktune.core.curve import Point as Point
from forktune.core.decisions import Command as Command
from forktune.core.decisions import Continue as Continue
from forktune.core.decisions import Decision as Decision
from forktune.core.decisions import Fork as Fork
from forktune.core.decisions import Fresh as Fresh
from forktune.core.decisions import Pause as Pause
from forktune.core.decisions import Prune as Prune
from forktune.core.decisions import Reprieve as Reprieve
from forktune.core.decisions import Restart as Restart
from forktune.core.decisions import RestartMode as RestartMode
from forktune.core.decisions import Resume as Resume
from forktune.core.decisions import ShrinkPerturb as ShrinkPerturb
from forktune.core.decisions import Spawn as Spawn
from forktune.core.decisions import Stop as Stop
from forktune.core.ranking import Direction as Direction
from forktune.core.ranking import Ranking as Ranking
from forktune.core.ranking import Standing as Standing
from forktune.core.ranking import as_loss as as_loss
from forktune.core.ranking import rank_key as rank_key
from forktune.core.records import TrialView as TrialView
from forktune.core.scheduler import PopulationDecision as PopulationDecision
from forktune.core.scheduler import PopulationReport as PopulationReport
from forktune.core.scheduler import Scheduler as Scheduler
from forktune.core.settings import Limits as Limits
from forktune.core.settings import SchedulerState as SchedulerState
from forktune.core.settings import Settings as Settings
from forktune.core.space import Numeric as Numeric
from forktune.core.space import Space as Space
from forktune.core.view import StudyView as StudyView
from forktune.numerics.atune import DEFAULT_ALPHA as DEFAULT_ALPHA
from forktune.numerics.atune import DEFAULT_BOTTOM_FRACTION as DEFAULT_BOTTOM_FRACTION
from forktune.numerics.atune import DEFAULT_FREEZE_FACTOR as DEFAULT_FREEZE_FACTOR
from forktune.numerics.atune import DEFAULT_KAPPA as DEFAULT_KAPPA
from forktune.numerics.atune import DEFAULT_MIN_PAIRS as DEFAULT_MIN_PAIRS
from forktune.numerics.atune import DEFAULT_MIN_POINTS as DEFAULT_MIN_POINTS
from forktune.numerics.atune import DEFAULT_PERTURB_DOWN as DEFAULT_PERTURB_DOWN
from forktune.numerics.atune import DEFAULT_PERTURB_UP as DEFAULT_PERTURB_UP
from forktune.numerics.atune import DEFAULT_REDUCTION_FACTOR as DEFAULT_REDUCTION_FACTOR
from forktune.numerics.atune import DEFAULT_TOP_FRACTION as DEFAULT_TOP_FRACTION
from forktune.numerics.atune import FREEZE_THAW_BLOB_KIND as FREEZE_THAW_BLOB_KIND
from forktune.numerics.atune import FREEZE_THAW_BLOB_VERSION as FREEZE_THAW_BLOB_VERSION
from forktune.numerics.atune import MIN_ALPHA as MIN_ALPHA
from forktune.numerics.atune import MIN_REDUCTION_FACTOR as MIN_REDUCTION_FACTOR
from forktune.numerics.atune import REMAINING_FACTOR as REMAINING_FACTOR
from forktune.numerics.atune import crc32_ieee as crc32_ieee
from forktune.numerics.atune import wilcoxon_worse as wilcoxon_worse
from forktune.numerics.brackets import bracket_of as bracket_of
from forktune.numerics.ladder import RungLadder as RungLadder
from forktune.numerics.ladder import RungOccupancy as RungOccupancy
from forktune.numerics.ladder import RungTable as RungTable
from forktune.numerics.ladder import is_promotable as is_promotable
from forktune.numerics.signed_rank import WilcoxonReport as WilcoxonReport
from forktune.numerics.signed_rank import wilcoxon_signed_rank as wilcoxon_signed_rank
from forktune.schedulers.asha import AshaPruner as AshaPruner
from forktune.schedulers.auto.scheduler import Auto as Auto
from forktune.schedulers.dehb import Dehb as Dehb
from forktune.schedulers.dispersion import Dispersion as Dispersion
from forktune.schedulers.freeze_thaw import FreezeThaw as FreezeThaw
from forktune.schedulers.hyperband import HyperbandPruner as HyperbandPruner
from forktune.schedulers.median import MedianPruner as MedianPruner
from forktune.schedulers.nop import NopScheduler as NopScheduler
from forktune.schedulers.pasha import Pasha as Pasha
from forktune.schedulers.patient import Patient as Patient
from forktune.schedulers.pb2 import Pb2 as Pb2
from forktune.schedulers.pbt import Pbt as Pbt
from forktune.schedulers.pbt import TieBreak as TieBreak
from forktune.schedulers.perturb import Perturb as Perturb
from forktune.schedulers.pow3 import Pow3Fit as Pow3Fit
from forktune.schedulers.pow3 import fit_pow3 as fit_pow3
from forktune.schedulers.promotion import PromotionAsha as PromotionAsha
from forktune.schedulers.wilcoxon import WilcoxonPruner as WilcoxonPruner

if not typing.TYPE_CHECKING:  # Type checkers go by the `as` above.
    __all__ = [k for k, v in vars().items() if k[0] != "_" and type(v) is not types.ModuleType]
    __all__.sort(key=lambda name: (not name.isupper(), name))
