import gc
import inspect
import signal
from pathlib import Path

import pytest

import forktune as ft

from support import HELPERS

SCRIPT = """
    import importlib, os, signal, sys
    import forktune as ft

    sys.path += sys.argv[1:3]
    objective = getattr(importlib.import_module(sys.argv[3]), sys.argv[4])
    moment, number = map(int, sys.argv[5:])

    def watch(step, *_):
        if step == moment:
            os.kill(os.getpid(), number)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    ft.load().run(lambda trial: objective(trial, watch), trials=1, progress=False)
"""


@pytest.fixture(autouse=True, scope="module")
def _frameworks_out_of_the_collectors_way():
    """It runs after each attempt, and would go through all that they have imported."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def killed_study(launch):
    """A study of one trial, whose process got a signal once `objective` had trained to step `at`.

    The objective calls its second argument with each step. It is saved at each `interval`.
    """

    def start(objective, *, at, interval, horizon, by=signal.SIGKILL):
        settings = {"scheduler": ft.Pbt(interval), "sampler": ft.RandomSampler()}
        study = ft.Study("killed", horizon=horizon, **settings)
        file = Path(inspect.getfile(objective))
        where = (HELPERS, file.parent, file.stem, objective.__name__)
        process = launch(SCRIPT, *where, at, int(by))
        _, errors = process.communicate()
        assert process.returncode == (-by if by is signal.SIGKILL else 128 + by), errors
        return study

    return start


@pytest.fixture
def population():
    """Five members that meet at `interval`, where the worst is replaced, and stop at twice that."""

    def make(interval, **options):
        scheduler = ft.Pbt(interval, sync=True, tie_break="oldest", **options)
        settings = {"scheduler": scheduler, "sampler": ft.RandomSampler(), "direction": "minimize"}
        return ft.Study("population", storage=":memory:", horizon=2 * interval, **settings)

    return make
