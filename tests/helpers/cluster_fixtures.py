"""The fixtures `hosts` and `slurm`. Where no namespace can be made, their tests are skipped."""

import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hosts import Hosts, NoNamespaces

from slurm import Slurm
from support import wait_until


def _unless_impossible(kind):
    with ExitStack() as stack:
        try:
            started = stack.enter_context(kind())
        except NoNamespaces as reason:
            pytest.skip(str(reason))
        yield started


@pytest.fixture
def hosts():
    """Whatever still runs on its nodes afterwards is killed."""
    yield from _unless_impossible(Hosts)


@pytest.fixture(scope="module")
def running_slurm():
    yield from _unless_impossible(Slurm)


@pytest.fixture
def slurm(running_slurm):
    """Its `run` starts a driver of study.toml, which writes to the file `errors`.

    No test may leave a driver or a job behind.
    """
    drivers = []

    def run(**options):
        with Path("errors").open("a") as errors:
            arguments = [sys.executable, "-m", "forktune", "run", "study.toml"]
            drivers.append(running_slurm.start(*arguments, stdout=errors, stderr=errors, **options))
        return drivers[-1]

    running_slurm.run = run
    try:
        yield running_slurm
        assert all(driver.poll() is not None for driver in drivers)
        for node in running_slurm.nodes:
            running_slurm.restore(node)
        wait_until(lambda: not running_slurm.jobs())
        wait_until(lambda: not list(Path().glob("study.jobs/.keys*")))
    finally:
        for driver in drivers:
            if driver.poll() is None:
                driver.kill()
        running_slurm.reset()
