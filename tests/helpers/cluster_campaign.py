"""The fault campaign on a real Slurm, whose nodes are lost and whose jobs are preempted.

    python tests/helpers/cluster_campaign.py 1|2 FAULTS [SEED]

The first argument is `nodes_per_trial`. With 2, the objective is a program with a rank on each
node. Besides the campaign's own checks, no job may be left, and another's must not be touched.
It needs root.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from fault_campaign import OBJECTIVE, Campaign, main
from hosts import INTERFACE

from slurm import Slurm
from support import wait_until

# The least that Dask takes. Its default is 30.
_SECONDS_OF_SILENCE = 11
_PROGRAM = 'DRIVER = os.environ["CAMPAIGN_DRIVER"]\nobjective(ft.current_trial())\n'


class ClusterCampaign(Campaign):
    # The steps are slow, or one driver would finish the study while the other waits for a node.
    population, horizon, interval, step_seconds, lease = 6, 90, 15, 0.7, 10.0

    def __init__(self, nodes, seed, stack):
        super().__init__("sqlite", seed, stack)
        os.environ["DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP"] = f"{_SECONDS_OF_SILENCE}s"
        self.nodes, self.slurm = int(nodes), stack.enter_context(Slurm())
        self.is_a_program = self.nodes > 1
        stack.callback(self._kill_all)
        held = ["--parsable", "--hold", "--job-name=forktune", "--wrap=true"]
        self.bystander = self.slurm.call("sbatch", *held).strip()
        self.faults = [self.lose_a_node, self.unplug_a_node, self.preempt_a_node]
        self.faults += [self.cancel_a_job, self.kill_a_worker, self.kill_a_driver]

    def lose_a_node(self, _):
        """It comes back after a while, which may be the first that Slurm hears of it."""
        self.slurm.lose(node := self._a_busy_node(), noticed=self.rng.random() < 0.5)
        time.sleep(self.rng.uniform(0, 2 * _SECONDS_OF_SILENCE))
        self.slurm.restore(node)

    def unplug_a_node(self, _):
        """What runs on it lives on, and may come back to find its trial taken."""
        (node := self._a_busy_node()).unplug()
        time.sleep(self.rng.uniform(0, 2 * _SECONDS_OF_SILENCE))
        node.plug_in()

    def preempt_a_node(self, _):
        before = set(self.slurm.jobs("preempted"))
        self.slurm.preempt(self._a_busy_node())
        wait_until(lambda: not self.slurm.call("squeue", "--noheader", "--partition=urgent"))
        self.counts["jobs preempted"] += len(set(self.slurm.jobs("preempted")) - before)

    def cancel_a_job(self, _):
        self.slurm.call("scancel", self.rng.choice(wait_until(lambda: self.slurm.jobs("running"))))

    def kill_a_worker(self, _):
        """Or a rank."""

        def trains(process):
            with suppress(psutil.Error):
                arguments = process.cmdline()
                return "executors.worker" in str(arguments) or arguments[1:] == ["train.py"]

        found = wait_until(lambda: list(filter(trains, self._a_busy_node().processes())))
        with suppress(psutil.NoSuchProcess):
            self.rng.choice(found).kill()

    def _a_busy_node(self):
        listing = ["squeue", "--noheader", "--states=running", "--format=%N"]
        busy = wait_until(lambda: self.slurm.call(*listing))
        return self.rng.choice([node for node in self.slurm.nodes if node.name[-1] in busy])

    def _setup(self):
        table = {"cores": 1, "memory": "1GB", "interface": INTERFACE, "nodes_per_trial": self.nodes}
        setup = "from forktune.running.options import Cluster\n"
        setup += f"executor = Cluster('slurm', {table}, Path('jobs').resolve())\n"
        if self.is_a_program:
            if not (program := Path("train.py")).exists():
                program.write_text(OBJECTIVE.format(step_seconds=self.step_seconds) + _PROGRAM)
            setup += "objective = ft.Subprocess(['srun', sys.executable, 'train.py'])"
        return setup

    def _python(self, *arguments):
        return self.slurm.command(sys.executable, *arguments)

    def _finish_and_check(self):
        super()._finish_and_check()
        wait_until(lambda: len(self.slurm.jobs()) <= 1)
        assert self.slurm.jobs() == [self.bystander]


if __name__ == "__main__":
    main(ClusterCampaign, *sys.argv[1:])
