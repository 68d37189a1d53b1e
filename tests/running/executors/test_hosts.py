"""The hosts and the Slurm that other tests stand on."""

import json
import socket
from pathlib import Path

from support import wait_until


def test_the_hosts_reach_each_other_and_have_no_other_route(hosts):
    assert not {"node1", "node2"} & {name for _, name in socket.if_nameindex()}
    for host in (hosts.login, *hosts.nodes):
        routes = json.loads(host.call("sh", "-c", "PATH=$PATH:/usr/sbin ip -json route"))
        assert [route["dst"] for route in routes] == ["192.0.2.0/24"]
        assert host.call("sh", "-c", 'ls "$TMPDIR"; touch "$TMPDIR/own"; hostname').split() == [
            host.name
        ]


def test_a_job_spans_both_nodes_and_ends_when_one_is_lost(slurm):
    script = "srun sh -c 'touch $(hostname); exec sleep 600'"
    job = slurm.call("sbatch", "--parsable", "--nodes=2", "--no-requeue", f"--wrap={script}")
    wait_until(lambda: Path("node1").exists() and Path("node2").exists())
    sleepers = [each for each in slurm.nodes[1].processes() if each.name() == "sleep"]
    slurm.lose(slurm.nodes[1])
    assert [each.is_running() for each in sleepers] == [False]
    wait_until(lambda: slurm.jobs("node_fail") == job.split())
    slurm.restore(slurm.nodes[1])
    assert sorted(slurm.call("srun", "--nodes=2", "hostname").split()) == ["node1", "node2"]
