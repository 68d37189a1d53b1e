"""An objective finds in a worker what its script set up around it."""

import os
from pathlib import Path

import pytest

import forktune as ft

from support import memory_study, run, states, succeeded

SCRIPT = """
    import logging, pickle, random, sys, warnings
    import numpy as np
    import forktune as ft
    import config

    class Batch:
        pass

    logging.basicConfig(filename="train.log", level=logging.INFO, format="%(name)s %(message)s")
    config.ROWS = 5
    config.options["depth"] = 3
    random.seed(1), np.random.seed(2)
    np.seterr(over="raise")
    warnings.simplefilter("error", DeprecationWarning)

    def raises(act):
        try:
            act()
        except Exception as error:
            return type(error).__name__

    def objective(trial):
        logging.getLogger("train").info("trial %s", trial.number)
        trial.set_attr("found", [
            type(pickle.loads(pickle.dumps(Batch()))) is Batch,
            config.ROWS, config.options, sys.argv[2:],
            random.random(), np.random.rand(),
            raises(lambda: np.exp(1e9)), raises(lambda: warnings.warn("old", DeprecationWarning)),
        ])
        return 0

    study = ft.Study("s", storage=":memory:")
    study.run(objective, trials=2, executor=sys.argv[1], progress=False)
    print([trial.attrs for trial in study.trials])
"""


def test_classes_logging_settings_and_seeds_are_as_they_are_inline(launch):
    Path("config.py").write_text("ROWS = 1\noptions = {}")
    inline, process = (succeeded(launch(SCRIPT, each, "x")) for each in ("inline", "process"))
    assert inline == process
    assert "True, 5, {'depth': 3}, ['x']" in inline
    assert "'FloatingPointError', 'DeprecationWarning'" in inline
    assert Path("train.log").read_text() == "train trial 0\ntrain trial 1\n" * 2


def test_worker_setup_runs_once_in_each_process_that_trains(executor):
    def setup():
        with Path(f"{os.getpid()}.ready").open("a") as file:
            file.write("x")

    study = memory_study()
    objective = lambda trial: len(Path(f"{os.getpid()}.ready").read_text())  # noqa: E731
    run(study, objective, trials=3, executor=executor, worker_setup=setup)
    assert [trial.value for trial in study.trials] == [1, 1, 1]


def test_replay_and_validate_take_a_worker_setup():
    def objective(trial):
        return trial.seed + int(os.environ["OFFSET"])

    options = {"executor": "process", "worker_setup": lambda: os.environ.update(OFFSET="7")}
    study = memory_study()
    run(study, objective, trials=1, **options)
    assert study.replay(objective, **options).value == study.best.value
    found = study.validate(objective, seeds=[1, 2], **options)
    assert found.values == (8, 9)


def test_a_worker_setup_that_raises_ends_the_run_and_spends_no_trial(executor):
    study = memory_study()
    with pytest.raises((ft.ForktuneError, ZeroDivisionError), match="division by zero"):
        run(study, lambda trial: 1, trials=3, executor=executor, worker_setup=lambda: 1 / 0)
    assert "failed" not in states(study)


@pytest.mark.slow
def test_a_worker_that_a_failure_has_poisoned_is_replaced():
    def objective(trial):
        if trial.number == 1:
            os.environ["POISONED"] = "yes"
        if "POISONED" in os.environ:
            raise RuntimeError("CUDA error: device-side assert triggered")
        return 1.0

    study = memory_study()
    run(study, objective, trials=4, executor="process")
    assert states(study) == ["complete", "failed", "complete", "complete"]


def test_a_script_with_no_guard_that_spawns_does_not_hang(launch):
    process = launch("""
        import multiprocessing
        import forktune as ft

        def square(x):
            return x * x

        def objective(trial):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(square, [3])

        study = ft.Study("s")
        study.run(objective, trials=1, executor="process", progress=False)
        print(study.best.value)
    """)
    assert succeeded(process) == "9.0\n"
