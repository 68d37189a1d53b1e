"""A user's own Dask client. test_everywhere.py runs searches on it."""

import json
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

import forktune as ft

from services import dask_cluster
from support import alive, climb, growing_limits, memory_study, run, states, wait_until


def pids():
    return [int(file.stem) for file in Path().glob("*.pid")]


def counting(trial):
    """It hangs after its first step, unless an earlier attempt has."""
    trained = trial.load_state(init=int)
    for step in trial.steps():
        trained += 1
        trial.report(trained, step, state=trained)
        if not pids():
            Path(f"{os.getpid()}.pid").touch()
            time.sleep(600)


def test_workers_are_reused_and_leave_the_cluster_as_it_was(dask_client):
    def objective(trial):
        Path(f"{os.getpid()}.pid").touch()
        wait_until(lambda: len(pids()) == 4)
        return 1.0

    # Two of the six find no thread, and hold up nothing.
    assert run(memory_study(), objective, trials=10, workers=6, executor=dask_client).states == {
        "complete": 10
    }
    assert len(pids()) == 4
    wait_until(lambda: not any(map(alive, pids())))
    assert dask_client.submit(abs, -1, pure=False).result() == 1
    wait_until(lambda: not any(dask_client.processing().values()))


def test_a_killed_process_is_retried_from_its_checkpoint(dask_client):
    def kill(event):
        if event.kind == "reported" and event.step == 1:
            os.kill(study.trials[0].attrs["pid"], signal.SIGKILL)

    def objective(trial):
        trial.set_attr("pid", os.getpid())
        climb(trial)

    study = memory_study(horizon=3)
    summary = run(study, objective, trials=1, executor=dask_client, listeners=[kill])
    assert (sorted(summary.best.reports), summary.steps) == ([1, 2, 3], 3)
    assert "killed by SIGKILL" in study.explain()


@pytest.mark.slow
@pytest.mark.parametrize("direct", [True, False])
def test_workers_may_come_and_go(direct):
    def objective(trial):
        if trial.start_step == 0:
            trial.report(1, 1, state=1)
            Path(f"{os.getpid()}.pid").touch()
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        counting(trial)

    with dask_cluster(workers=0, threads=1) as client:
        client.direct_to_workers = direct
        client.loop.add_callback(client.loop.call_later, 1, client.cluster.scale, 1)
        study = memory_study(horizon=3)
        summary = run(study, objective, trials=1, executor=client)
    assert (summary.best.reports, summary.steps) == ({1: 1, 2: 2, 3: 3}, 3)
    assert "was lost" in study.explain()
    wait_until(lambda: not any(map(alive, pids())))


def test_failures_time_limits_programs_and_logs_work_as_on_processes(dask_client, caplog):
    def objective(trial):
        logging.getLogger("mine").warning("trial %d", trial.number)
        return [lambda: 1 / 0, lambda: time.sleep(600), lambda: program(trial)][trial.number]()

    program = ft.Subprocess(["echo", 'forktune: {"value": 7}'])
    for limit in growing_limits(2):
        study = memory_study()
        with suppress(ft.RunFailedError):
            run(study, objective, trials=3, trial_timeout=limit, executor=dask_client)
        if sum("timed out" in (trial.reason or "") for trial in study.trials) <= 1:
            break
    raised, late, complete = study.trials
    assert ("ZeroDivisionError" in raised.reason, "timed out" in late.reason) == (True, True)
    assert (complete.value, "trial 2" in caplog.messages) == (7, True)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_driver_that_ends_takes_its_workers_along(dask_client, launch, number, status):
    source = """
        import os, sys, time
        from distributed import Client
        import forktune as ft

        def train(trial):
            for step in trial.steps():
                open(f"{os.getpid()}.pid", "w").close() if step == 3 else time.sleep(0.01)
                trial.report(step, step, state=step)

        ft.Study("s", horizon=10**6).run(train, trials=1, executor=Client(sys.argv[1]))
    """
    driver = launch(source, dask_client.scheduler.address)
    [pid] = wait_until(pids)
    driver.send_signal(number)
    assert driver.wait() == status
    wait_until(lambda: not alive(pid))
    if number == signal.SIGTERM:
        study = ft.load("s")
        assert (states(study), study.load_state()) == (["waiting"], study.best.value)


@pytest.mark.slow
def test_gpus_are_shared_out_among_the_trials_of_a_worker():
    def objective(trial):
        Path(f"{os.environ['CUDA_VISIBLE_DEVICES']}.pid").touch()
        return len(wait_until(lambda: len(pids()) == 2 and pids()))

    settings = {"resources": {"GPU": 2}, "env": {"CUDA_VISIBLE_DEVICES": "4,5"}}
    with dask_cluster(workers=1, threads=4, **settings) as client:
        run(memory_study(), objective, trials=4, workers=4, gpus_per_trial=1, executor=client)
        assert sorted(pids()) == [4, 5]
        with pytest.warns(ft.ForktuneWarning, match="No Dask worker declares 3 GPU"):
            run(memory_study(), objective, timeout=0.3, gpus_per_trial=3, executor=client)
    with pytest.raises(ft.InvalidArgumentError, match="Client that is open"):
        run(memory_study(), objective, trials=1, executor=client)


@pytest.mark.slow
def test_the_workers_of_one_machine_share_out_its_gpus_and_heed_cpus_per_trial(tmp_path):
    def objective(trial, at_once):
        seen = ("CUDA_VISIBLE_DEVICES", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        trial.set_attr("seen", " ".join(os.environ[name] for name in seen))
        Path(f"{os.getpid()}.pid").touch()
        return wait_until(lambda: len(pids()) == at_once) + 0.0

    def seen_by(trials):
        study, limits = memory_study(), {"gpus_per_trial": 1, "cpus_per_trial": 2}
        run(
            study,
            partial(objective, at_once=trials),
            trials=trials,
            workers=trials,
            executor=client,
            **limits,
        )
        for file in Path().glob("*.pid"):
            file.unlink()
        return sorted(trial.attrs["seen"] for trial in study.trials)

    variables = {"CUDA_VISIBLE_DEVICES": "0,1", "TMPDIR": str(tmp_path)}
    with dask_cluster(workers=3, threads=1, resources={"GPU": 1}, env=variables) as client:
        assert seen_by(2) == ["0 2 2", "1 2 2"]
        with pytest.warns(ft.ForktuneWarning, match="more trials at once than its GPUs hold"):
            assert seen_by(3) == ["0 2 2", "0 2 2", "1 2 2"]


def test_a_client_may_reach_only_the_scheduler(hosts):
    """The worker listens on its own node's loopback."""
    dask = [sys.executable, "-m", "distributed.cli.dask_spec", "--spec"]
    node, quiet = hosts.nodes[0], {"dashboard_address": "127.0.0.1:0"}
    address = f"tcp://{node.address}:8786"
    scheduler = {"cls": "distributed.Scheduler", "opts": quiet | {"host": address}}
    worker = {"cls": "distributed.Worker", "opts": quiet | {"host": "127.0.0.1"}}
    daemons = [node.start(*dask, json.dumps(scheduler))]
    daemons.append(node.start(*dask, json.dumps(worker), address))
    source = f"""if True:
        import distributed, forktune as ft
        client = distributed.Client({address!r}, timeout=300)
        print(ft.Study("s").run(lambda _: 7.0, trials=2, executor=client).best.value)
    """
    assert hosts.login.call(sys.executable, "-c", source) == "7.0\n"
    node.lose()
    psutil.wait_procs(daemons)


def test_sigint_on_the_cluster_costs_one_attempt_and_not_the_run(dask_client):
    def objective(trial):
        if not pids():
            Path(f"{os.getpid()}.pid").touch()
            signal.raise_signal(signal.SIGINT)
        return 1.0

    assert run(memory_study(), objective, trials=1, executor=dask_client).states == {"complete": 1}


def test_the_word_dask_is_answered_with_what_to_pass():
    with pytest.raises(ft.InvalidArgumentError, match=r"dask\.distributed\.Client"):
        run(memory_study(), climb, trials=1, executor="dask")
