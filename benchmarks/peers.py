"""What the benchmarks of storage and clusters share: their servers, and Optuna's large studies."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from random import Random

import optuna

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/helpers"))
import services

__all__ = ["fill_optuna", "services", "times_less"]

optuna.logging.set_verbosity(optuna.logging.ERROR)


def fill_optuna(path, trials, reports, names):
    """The rows that a run would leave, written directly: through Optuna they would take hours."""
    optuna.create_study(storage=f"sqlite:///{path}", study_name="bench")
    rng, ids, now = Random(0), range(1, trials + 1), "2026-01-01 00:00:00.000000"
    space = optuna.distributions.distribution_to_json(optuna.distributions.FloatDistribution(0, 1))
    tables = {
        "trials (trial_id, number, study_id, state, datetime_start, datetime_complete)": (
            (id_, id_ - 1, 1, "COMPLETE", now, now) for id_ in ids
        ),
        "trial_values (trial_id, objective, value, value_type)": (
            (id_, 0, rng.random(), "FINITE") for id_ in ids
        ),
        "trial_params (trial_id, param_name, param_value, distribution_json)": (
            (id_, name, rng.random(), space) for id_ in ids for name in names
        ),
        "trial_intermediate_values (trial_id, step, intermediate_value, intermediate_value_type)": (
            (id_, step + 1, rng.random(), "FINITE") for id_ in ids for step in range(reports)
        ),
    }
    with closing(sqlite3.connect(path)) as connection, connection:
        for table, rows in tables.items():
            marks = ", ".join("?" * (table.count(",") + 1))
            connection.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)


def times_less(theirs, ours):
    return f"{theirs / ours:.1f} times less"
