"""Reopening a study from only what had been synced, at every moment when that changes."""

import shutil
import sys
import warnings

import pytest

import forktune as ft

from .power_cuts import Disk
from services import PATIENCE

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="It preloads a library."),
    pytest.mark.skipif(not shutil.which("cc"), reason="It needs a C compiler."),
]

# Its arguments: the executor, the bytes in a state, the scheduler and the score.
MIXED = """
    import sys, time
    import forktune as ft

    _, executor, size, scheduler, score = sys.argv

    def objective(trial):
        trial.suggest_float("lr", 0, 1)
        trial.load_state()
        for step in trial.steps():
            if is_dear := (trial.number + step) % 4 == 0:
                time.sleep(0.101)
            value = abs(step - 5) + (trial.number * 3 % 4) / 10
            trial.report(value, step, state=(value, bytes(int(size))))
            if is_dear:
                tell(f"{trial.number} {step}")

    if __name__ == "__main__":
        scheduler = ft.Pbt(2, top_fraction=0.5, bottom_fraction=0.5) if scheduler == "pbt" else None
        study = ft.Study("s", horizon=6, scheduler=scheduler, score=score, keep_best=1, seed=0)
        workers = 2 if executor == "process" else 1
        study.run(objective, trials=4, executor=executor, workers=workers, progress=False)
"""

# After its quick reports, it does nothing until the disk says that it has them.
QUICK = """
    import sys, time
    import forktune as ft

    def objective(trial):
        for step in trial.steps():
            trial.report(-step, step, state=(-step, b""))
            deadline = time.monotonic() + float(sys.argv[1])
            while step == 299 and not tell("Are they safe?"):
                assert time.monotonic() < deadline
                time.sleep(0.2)

    study = ft.Study("s", horizon=300, score="best")
    study.run(objective, trials=1, executor="inline", progress=False)
    assert study.best.state == "complete"
"""


def reports_in(database):
    """Return each (trial, step) on record, once every checkpoint that the log names has loaded."""
    with warnings.catch_warnings(action="ignore", category=ft.ForktuneWarning):
        try:
            study = ft.load("s", database)
        except ft.StorageError as error:
            if "no study named" in str(error) or "no database at" in str(error):
                return set()
            raise
    with study, study._driver.reading() as view:
        for held in view.managed.values():
            value, _ = study._driver.store.read_state(held.checkpoint)
            assert (value,) == view.trials[held.trial].curve.at(held.step)
        return {(trial.number, step) for trial in view.trials for step in trial.curve.steps}


@pytest.mark.parametrize(
    "arguments",
    [
        "inline 1000 none best",
        "inline 300000 none best",
        pytest.param("inline 1000 pbt last", marks=pytest.mark.long),
        pytest.param("process 1000 pbt best", marks=pytest.mark.long),
    ],
)
def test_no_dear_report_is_lost_and_every_checkpoint_on_record_loads(arguments):
    disk = Disk("disk")
    disk.run(MIXED, *arguments.split())
    assert len(disk.cuts[-1].said) >= 3
    for cut in disk.cuts:
        dear = {tuple(map(int, line.split())) for line in cut.said}
        assert dear <= reports_in(cut.restore("after"))
        assert dear <= reports_in(cut.restore("after", with_whole_log=True))


@pytest.mark.filterwarnings("ignore::forktune.ForktuneWarning")
def test_a_study_goes_on_after_a_cut_and_hands_back_the_weights_that_it_scored():
    def objective(trial):
        trial.suggest_float("lr", 0, 1)
        trial.load_state()
        for step in trial.steps():
            value = abs(step - 5) + (trial.number * 3 % 4) / 10
            trial.report(value, step, state=(value, b""))

    disk = Disk("disk")
    disk.run(MIXED, "inline", 1000, "none", "best")
    for cut in [cut for cut in disk.cuts if cut.said][::3]:
        with ft.Study("s", storage=cut.restore("after")) as study:
            study.run(objective, trials=4, progress=False)
            assert study.load_state()[0] == study.best.value == 0


def test_quick_reports_share_their_syncs_and_are_synced_though_nothing_follows():
    disk = Disk("disk")
    disk.run(QUICK, PATIENCE, answer=lambda _, cut: (0, 299) in reports_in(cut.restore("after")))
    assert disk.syncs < 150
