"""A real Slurm, with its controller on the login host of `hosts.Hosts`, and two nodes of 4 CPUs.

python tests/helpers/slurm.py    # A shell on the login host, in which sbatch and squeue work
"""

import os
import secrets
import tempfile
from contextlib import ExitStack
from pathlib import Path

from hosts import ADDRESSES, INTERFACE, LOGIN, Hosts

from services import program
from support import wait_until

# The least that a study file needs. Without an interface, Dask would look for its address by
# routing towards a public DNS server.
TABLE = f'[cluster]\ntype = "slurm"\ncores = 1\nmemory = "1GB"\ninterface = "{INTERFACE}"\n'
_SETTINGS = """
ClusterName=tests
SlurmctldHost={short_name}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
MessageTimeout=60
KillWait=20
NodeName=node[1-2] CPUs=4 RealMemory=64000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP
"""


class Slurm:
    """`start` and `call` run a command on the login host."""

    def __enter__(self):
        with ExitStack() as stack:
            self._daemons = []
            stack.callback(lambda: [daemon.wait() for daemon in self._daemons])
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def jobs(self, states="pending,running,completing"):
        return self.call("squeue", "--noheader", f"--states={states}", "--format=%i").split()

    def lose(self, node, *, noticed=True):
        """Cut a node's power. Unless it is `noticed`, Slurm takes minutes to find that out."""
        node.lose()
        if noticed:
            self.notice(node)

    def notice(self, node):
        """Do what Slurm does with a node that has been silent for its SlurmdTimeout."""
        self.call("scontrol", "update", f"NodeName={node.name}", "State=DOWN", "Reason=lost")

    def restore(self, node):
        if not node.is_up:
            self.notice(node)
            node.restore()
            self._daemon(node, "slurmd", "-D", "-b")
            wait_until(lambda: self._state_of(node) in ("idle", "mix", "alloc"))

    def preempt(self, node):
        """Submit an urgent job that needs the whole node, and ends at once."""
        whole = ["--partition=urgent", f"--nodelist={node.name}", "--cpus-per-task=4"]
        self.call("sbatch", *whole, "--no-requeue", "--output=/dev/null", "--wrap=true")

    def reset(self):
        """Leave it with both nodes, and no job."""
        self.call("scancel", "--quiet", "--user=root", "--state=pending")
        for node in self.nodes:
            self.restore(node)
        self.call("scancel", "--quiet", "--user=root", "--signal=KILL", "--full")
        self.call("scancel", "--quiet", "--user=root")
        wait_until(lambda: not self.jobs())

    def _start(self, stack):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        folder.chmod(0o755)
        controller = {"short_name": LOGIN.partition(".")[0], "address": ADDRESSES[LOGIN]}
        (folder / "slurm.conf").write_text(_SETTINGS.format(folder=folder, **controller))
        (key := folder / "munge.key").write_bytes(secrets.token_bytes(128))
        key.chmod(0o400)
        self.log = stack.enter_context((folder / "log").open("w"))
        self.hosts = stack.enter_context(Hosts())
        login, self.nodes = self.hosts.login, self.hosts.nodes
        self.command, self.start, self.call = login.command, login.start, login.call
        for host in (login, *self.nodes):
            host.variables["SLURM_CONF"] = str(folder / "slurm.conf")
        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
        munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        stack.callback(self._daemon(login, *munge).kill)
        wait_until((folder / "munge.socket").exists)
        stack.callback(self._daemon(login, "slurmctld", "-D").kill)
        for node in self.nodes:
            self._daemon(node, "slurmd", "-D")
        wait_until(lambda: all(self._state_of(node) == "idle" for node in self.nodes))

    def _daemon(self, host, name, *arguments):
        path = program(name, script="install-slurm", folders=["/usr/sbin"])
        self._daemons.append(host.start(path, *arguments, stdout=self.log, stderr=self.log))
        return self._daemons[-1]

    def _state_of(self, node):
        listing = ["--noheader", "--partition=main", f"--nodes={node.name}", "--format=%t"]
        return self.call("sinfo", *listing).strip()


if __name__ == "__main__":
    with Slurm() as slurm:
        slurm.start(os.environ.get("SHELL", "sh")).wait()
