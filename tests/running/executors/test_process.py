import gc
import os
import weakref

import psutil
import pytest

import forktune as ft

from support import climb, memory_study, run, states


def test_workers_are_reused_and_gone_afterwards():
    before = set(psutil.Process().children(recursive=True))
    study = memory_study()
    run(study, lambda trial: os.getpid(), trials=20, workers=2)
    pids = {trial.value for trial in study.trials}
    assert len(pids) <= 2
    assert os.getpid() not in pids
    assert set(psutil.Process().children(recursive=True)) == before


@pytest.mark.slow
@pytest.mark.parametrize("aged", [False, True])
def test_an_objectives_locals_are_freed_before_the_next_trial(executor, aged):
    class PruneEven(ft.Scheduler):
        def on_report(self, study, trial, step, values):
            return ft.Continue() if trial.number % 2 else ft.Prune("Even.")

    class Model:
        pass

    models = []

    def objective(trial):
        trial.set_attr("alive", sum(model() is not None for model in models))
        model = Model()
        model.cycle = model
        models.append(weakref.ref(model))
        if aged:
            gc.collect()
        trial.report(0, 1, state=model)
        raise RuntimeError(model)

    study = memory_study(scheduler=PruneEven())
    run(study, objective, trials=4, executor=executor)
    assert states(study) == ["pruned", "failed"] * 2
    assert [trial.attrs["alive"] for trial in study.trials] == [0] * 4


def test_workers_share_out_the_cores_unless_told_otherwise(monkeypatch):
    def threads():
        objective = lambda trial: int(os.environ["OMP_NUM_THREADS"])  # noqa: E731
        return run(memory_study(), objective, trials=1, workers=2).best.value

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert 1 <= threads() <= max(os.cpu_count() // 2, 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "77")
    assert threads() == 77


def test_an_objective_can_use_processes_of_its_own(executor):
    def objective(trial):
        import multiprocessing

        climb(trial)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return sum(pool.map(abs, [-1, -2]))

    study = ft.Study("s", horizon=2)
    run(study, objective, trials=2, executor=executor)
    assert [trial.value for trial in study.trials] == [3, 3]
