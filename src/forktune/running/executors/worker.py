"""A worker's main loop: load the objective once, then run attempt after attempt."""

import os
import signal
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import cast

from forktune.running.executors.connection import DriverConnection
from forktune.running.executors.log_relay import relay_logs
from forktune.running.executors.messages import Booted, CtrlC, Idle, LoadFailed, Setup
from forktune.running.objective import Objective, run_objective
from forktune.running.script.packing import HOW_TO_SEND, unpack
from forktune.running.script.spawning import sending_definitions
from forktune.running.signals import DriverLeft, ProcessLocalHandler, sigint_as_sigterm_in_a_job

_SECONDS_TO_HEAR_OF_PREEMPTION = 3.0


def serve(driver: DriverConnection) -> None:
    """Run the attempts that the driver hands out. Every executor's workers end up here."""
    setup: Setup = driver.exchange(Booted())
    differing: list[str] = []
    setup.surroundings.enter(differing.extend)
    if (objective := _load(driver, setup)) is None:
        return
    ending = None
    try:
        with sending_definitions():
            while True:
                if differing and not setup.has_worker_setup:
                    driver.warn("module-settings", _left_behind(differing))
                differing.clear()
                work = driver.exchange(Idle(ending))
                ending = run_objective(objective, work, driver, setup.store)
    except KeyboardInterrupt:
        driver.exchange(CtrlC())


def _load(driver: DriverConnection, setup: Setup) -> Objective | None:
    """Return the objective, with the worker ready for it. If that fails, tell the driver why."""
    failure = f"The objective cannot be loaded in a worker process: {{}}. {HOW_TO_SEND}"
    try:
        objective, worker_setup = unpack(setup.objective)
        setup.surroundings.settle(setup.ordinal)
        relay_logs(driver, setup.surroundings)
        if worker_setup:
            failure = "worker_setup failed in a worker process: {}."
            worker_setup()
    except Exception as error:
        driver.exchange(
            LoadFailed(failure.format(traceback.format_exception_only(error)[-1].strip()))
        )
        return None
    return cast(Objective, objective)


def _left_behind(names: list[str]) -> str:
    return (
        f"Workers import your modules afresh, and lack what the script has put in "
        f"{', '.join(names[:5])}. Only plain data is carried over. If the objective needs them, "
        "set them in a function, and pass that as worker_setup=."
    )


def main(descriptor: int, preemption_pipe: int) -> None:
    """Serve the driver at the other end of `descriptor`. A worker process starts here."""
    os.set_inheritable(descriptor, False)
    os.set_inheritable(preemption_pipe, False)
    signal.signal(signal.SIGTERM, _OutlivePreemption(preemption_pipe))
    connection = Connection(descriptor)
    with suppress(DriverLeft), sigint_as_sigterm_in_a_job():
        serve(DriverConnection(connection.send_bytes, connection.recv_bytes))


class _OutlivePreemption(ProcessLocalHandler):
    """Ignores a SIGTERM that the driver got too, so that the trial can save.

    Slurm sends it to every process of a job.
    """

    def __init__(self, preemption_pipe: int) -> None:
        self._preemption_pipe = preemption_pipe

    def __call__(self, number: int, _: object) -> None:
        if not wait([self._preemption_pipe], _SECONDS_TO_HEAR_OF_PREEMPTION):
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
