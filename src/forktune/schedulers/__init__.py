"""The built-in schedulers, and all that is needed to write another."""

from forktune.core.decisions import (
    Command,
    Continue,
    Decision,
    Fork,
    Fresh,
    Pause,
    Prune,
    Restart,
    RestartMode,
    Resume,
    ShrinkPerturb,
    Spawn,
    Stop,
)
from forktune.core.records import TrialView
from forktune.core.scheduler import (
    FanReportMode,
    PopulationDecision,
    PopulationReport,
    PopulationReportMode,
    Scheduler,
    ScriptedSchedulerCapability,
)
from forktune.core.settings import SchedulerState
from forktune.core.view import StudyView
from forktune.schedulers.nop import NopScheduler
from forktune.schedulers.pbt import DEFAULT_BOTTOM_FRACTION, DEFAULT_TOP_FRACTION, Pbt, TieBreak
from forktune.schedulers.perturb import DEFAULT_PERTURB_DOWN, DEFAULT_PERTURB_UP, Perturb

__all__ = [
    "DEFAULT_BOTTOM_FRACTION",
    "DEFAULT_PERTURB_DOWN",
    "DEFAULT_PERTURB_UP",
    "DEFAULT_TOP_FRACTION",
    "Command",
    "Continue",
    "Decision",
    "FanReportMode",
    "Fork",
    "Fresh",
    "NopScheduler",
    "Pause",
    "Pbt",
    "Perturb",
    "PopulationDecision",
    "PopulationReport",
    "PopulationReportMode",
    "Prune",
    "Restart",
    "RestartMode",
    "Resume",
    "Scheduler",
    "SchedulerState",
    "ScriptedSchedulerCapability",
    "ShrinkPerturb",
    "Spawn",
    "Stop",
    "StudyView",
    "TieBreak",
    "TrialView",
]
