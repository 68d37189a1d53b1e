"""The code of every warning and finding. Each has its entry in docs/warnings.md, and is stable."""

from typing import Literal, TypeAlias, get_args

# These name a trial only as an example, so the first is enough.
_SaidOnce: TypeAlias = Literal[
    "cannot-pause",
    "checkpoint-not-loaded",
    "cold-fork",
    "direction-unclear",
    "late-parameter",
    "module-settings",
    "past-horizon",
    "rank-waiting",
    "replicate-cannot-wait",
    "reports-on-stderr",
    "reports-oppose-results",
    "restart-ignored",
    "return-unused",
    "steps-misfit",
    "tracker-failed",
    "trained-past-report",
    "unused-parameter",
]

Code: TypeAlias = Literal[
    _SaidOnce,
    "checkpoint-damaged",
    "checkpoint-missing",
    "checkpoint-not-a-file",
    "copied-without-wal",
    "dashboard-public",
    "debugger",
    "earlier-study-unused",
    "folder-not-owned",
    "fork-changes-nothing",
    "fork-does-not-fit",
    "horizon-not-reached",
    "importance-doubtful",
    "job-lost",
    "lease-lost",
    "listener-raised",
    "load-best-ignored",
    "longer-is-worse",
    "monitor-assumed",
    "never-acts",
    "no-study",
    "normalizer-missing",
    "objective-changed",
    "optuna-differs",
    "plugin",
    "possible-penalty",
    "resources-short",
    "resume-differs",
    "resume-unfaithful",
    "sampler-kept",
    "seeds-identical",
    "space-used-up",
    "storage-waiting",
    "too-many-failures",
]

FindingKind: TypeAlias = Literal[
    "direction",
    "failures",
    "bound",
    "overfitting",
    "still_improving",
    "early_ranks",
    "noise",
    "stalled",
    "budget",
    "no_effect",
    "moving_optimum",
    "resuming",
    "frozen",
]

SAID_ONCE = frozenset(get_args(_SaidOnce))
ALL_CODES = frozenset({*get_args(Code), *get_args(FindingKind)})
