"""A worker's main loop: load the objective once, then run attempt after attempt."""

import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from forktune.workers.connection import DriverConnection, DriverLeft
from forktune.workers.messages import Booted, CtrlC, Idle, LoadFailed, Setup
from forktune.workers.objective import run_objective
from forktune.workers.signals import ProcessLocalHandler

_SECONDS_TO_HEAR_OF_PREEMPTION = 3.0


def serve(driver: DriverConnection) -> None:
    """Run the attempts that the driver hands out. Every executor's workers end up here."""
    setup: Setup = driver.exchange(Booted())
    sys.argv = setup.argv
    try:
        objective = pickle.loads(setup.objective)
    except Exception as error:
        driver.exchange(LoadFailed(traceback.format_exception_only(error)[-1].strip()))
        return
    ending = None
    try:
        while True:
            ending = run_objective(objective, driver.exchange(Idle(ending)), driver, setup.store)
    except KeyboardInterrupt:
        driver.exchange(CtrlC())


def main(descriptor: int, preemption_pipe: int) -> None:
    """Serve the driver at the other end of `descriptor`. A worker process starts here."""
    os.set_inheritable(descriptor, False)
    os.set_inheritable(preemption_pipe, False)
    signal.signal(signal.SIGTERM, _OutlivePreemption(preemption_pipe))
    connection = Connection(descriptor)
    with suppress(DriverLeft):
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
