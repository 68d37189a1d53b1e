"""The short forms of fault_campaign.py, cluster_campaign.py and user_faults.py, in helpers/."""

import json
import subprocess
import sys

import pytest

from support import HELPERS, succeeded


@pytest.mark.skipif(sys.platform != "linux", reason="it mounts small disks of its own")
@pytest.mark.parametrize(("database", "kinds"), [("sqlite", 6), ("postgres", 8), ("dask", 7)])
def test_no_fault_loses_or_doubles_a_report_or_strands_a_trial(database, kinds):
    command = [sys.executable, HELPERS / "fault_campaign.py", database, str(2 * kinds)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    counts = json.loads(succeeded(subprocess.Popen(command, **pipes)))
    assert counts["kill a driver"] == counts["fill the checkpoint disk"] == 2
    assert counts["attempts retried"] > 0
    assert counts["full disks that stalled the study"] > 0


@pytest.mark.usefixtures("hosts")  # For its skip.
def test_no_lost_node_or_preempted_job_loses_a_report_or_leaves_a_job():
    command = [sys.executable, HELPERS / "cluster_campaign.py", "2", "6"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    counts = json.loads(succeeded(subprocess.Popen(command, **pipes)))
    assert counts["lose a node"] == counts["preempt a node"] == 1
    assert counts["attempts retried"] >= 3


def test_no_fault_of_a_users_loses_anything_untold():
    command = [sys.executable, HELPERS / "user_faults.py", "120"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    counts = json.loads(succeeded(subprocess.Popen(command, **pipes)))
    assert counts["copy the database"] == counts["damage a checkpoint"] == 10
    assert counts["losses told"] > 0
