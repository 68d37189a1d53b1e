"""kill -9 at random moments. `make crash` runs the long form."""

import os
import random
import time
from pathlib import Path

import pytest

import forktune as ft

from support import (
    FIRST_REHEARSAL,
    alive,
    checkpoint_folders,
    children,
    story,
    succeeded,
    wait_until,
)

KILLS = int(os.environ.get("FORKTUNE_TEST_KILLS", "8"))
POPULATION = 10
HORIZON = 4 * KILLS

DRIVER = f"""
    import random, sys, time
    import forktune as ft

    storage, workers, sync = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
    replicates = int(sys.argv[4])

    def objective(trial):
        lr = trial.suggest_float("lr", 0.01, 1.0, log=True)
        w = trial.load_state(init=float)
        for step in trial.steps():
            time.sleep(0.002)
            w += lr * (1 + trial.replicate)
            value = random.Random(w).random()  # Noise, for many forks, that any slip in w changes.
            decision = trial.report(value, step, state=w, unwind=False)
            with open(storage + ".acknowledged", "a") as log:
                log.write(f"{{trial.number}} {{trial.replicate}} {{step}} {{value!r}}\\n")
            if decision.stops:
                return
        return w

    pbt = ft.Pbt(4, bottom_fraction=0.3, sync=sync)
    study = ft.Study("s", storage=storage, horizon={HORIZON}, scheduler=pbt,
                     replicates=replicates, sampler=ft.RandomSampler())
    study.run(objective, trials={POPULATION}, workers=workers, executor="process", progress=False)
"""


def acknowledged():
    log = Path("killed.db.acknowledged")
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    reports = [(*map(int, place), float(value)) for *place, value in map(str.split, lines)]
    return [report for report in reports if report[0] < FIRST_REHEARSAL]


def assert_none_lost():
    if reports := acknowledged():
        trials = ft.load("s", "killed.db").trials
        stored = [trials[trial].replicate_reports[i].get(step) for trial, i, step, _ in reports]
        assert stored == [value for *_, value in reports]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("workers", "sync", "replicates"), [(2, False, 1), (1, False, 1), (2, True, 2)]
)
def test_a_run_killed_again_and_again_loses_nothing(launch, workers, sync, replicates):
    rng = random.Random(workers + 10 * sync)
    for _ in range(KILLS):
        driver = launch(DRIVER, "killed.db", workers, sync, replicates)
        if rng.random() < 0.2:
            time.sleep(
                rng.uniform(0, 0.3)
            )  # Most likely while it opens, recovers or starts workers.
        else:
            target = len(acknowledged()) + rng.randint(1, 20 * replicates)
            wait_until(lambda target=target: len(acknowledged()) >= target)
            time.sleep(rng.uniform(0, 0.01))
        driver.suspend()  # So that it starts no process between the listing and the kill.
        family = [process.pid for process in driver.children(recursive=True)]
        driver.kill()
        assert driver.wait() == -9
        wait_until(lambda family=family: not any(map(alive, family)))
        assert_none_lost()

    succeeded(launch(DRIVER, "killed.db", workers, sync, replicates))
    assert_none_lost()
    study = ft.load("s", "killed.db")
    complete = [trial for trial in study.trials if trial.state == "complete"]
    assert len(complete) == POPULATION
    assert (
        [trial.state for trial in study.trials].count("pruned") == len(children(study)) > KILLS // 2
    )
    assert len(study.trials) == POPULATION + len(children(study))
    for trial in complete:
        # Every step of its lineage was trained exactly once into the weights that it ended with.
        schedule = study.schedule(trial.number)
        ends = [start for start, _ in schedule[1:]] + [HORIZON]
        w = sum((end - start) * p["lr"] for (start, p), end in zip(schedule, ends, strict=True))
        assert trial.replicate_values == pytest.approx([w, 2 * w][:replicates])
    study.verify()
    study.clean()
    assert len(checkpoint_folders()) == 3 * replicates  # Those of the best three trials.

    if workers == 1 or sync:
        succeeded(launch(DRIVER, "whole.db", 1, sync, replicates))
        assert story(study) == story(ft.load("s", "whole.db"))
    print(
        f"\n{KILLS} kills, {len(acknowledged())} acknowledged reports, {len(children(study))} forks"
    )
