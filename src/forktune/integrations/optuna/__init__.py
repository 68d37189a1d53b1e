"""Optuna's objectives, samplers and studies."""

from forktune.core.extras import needs_extra

with needs_extra("optuna", "The Optuna integration"):
    from forktune.integrations.optuna._export import export_study
    from forktune.integrations.optuna._import import import_study
    from forktune.integrations.optuna._objective import wrap
    from forktune.integrations.optuna._sampler import Sampler

__all__ = ["Sampler", "export_study", "import_study", "wrap"]
