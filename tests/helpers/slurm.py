"""A real Slurm of one node, in a network of its own that has nothing but loopback.

    python tests/helpers/slurm.py    # A shell in which sbatch and squeue work

Dask would otherwise look for its address by routing towards a public DNS server. It needs root.
"""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from support import wait_until

# Slurm's look-ups fail if 127.0.0.1 is the only address.
_NETWORK = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && echo up && exec cat"
_SETTINGS = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=60
KillWait=20
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=64000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.cancel_all()
        self._stack.close()

    def command(self, *arguments):
        """Return the arguments that run a command inside."""
        return ["nsenter", f"--target={self._holder.pid}", "--net", *map(str, arguments)]

    def start(self, *arguments, **options):
        return psutil.Popen(self.command(*arguments), env=os.environ | self._variables, **options)

    def call(self, *arguments):
        with self.start(*arguments, stdout=subprocess.PIPE, text=True) as process:
            return process.communicate()[0]

    def jobs(self, states="pending,running,completing"):
        return self.call("squeue", "--noheader", f"--states={states}", "--format=%i").split()

    def cancel_all(self):
        self.call("scancel", "--user=root", "--signal=KILL", "--full")
        self.call("scancel", "--user=root")
        wait_until(lambda: not self.jobs())

    def _start(self, stack):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        folder.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(_SETTINGS.format(host=host, folder=folder))
        (key := folder / "munge.key").write_bytes(secrets.token_bytes(128))
        key.chmod(0o400)
        self._variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = stack.enter_context(
            subprocess.Popen(["unshare", "--net", "sh", "-c", _NETWORK], **pipes)
        )
        assert self._holder.stdout.readline() == b"up\n", "no network namespace could be made"
        log = stack.enter_context((folder / "log").open("w"))

        def daemon(name, *arguments):
            program = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
            assert program, f"{name} is not installed. Run scripts/install-slurm."
            process = self.start(program, *arguments, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(_end, process)

        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
        daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        daemon("slurmctld", "-D")
        daemon("slurmd", "-D")
        wait_until(lambda: "idle" in self.call("sinfo", "--noheader", "--format=%t").split())


def _end(process):
    with suppress(psutil.Error):
        for each in (*process.children(recursive=True), process):
            each.kill()


if __name__ == "__main__":
    with Slurm() as slurm:
        slurm.start(os.environ.get("SHELL", "sh")).wait()
