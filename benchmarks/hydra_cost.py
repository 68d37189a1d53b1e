"""What the sweeper adds to a Hydra job, beside Hydra's own sweeper. The task does nothing."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

APP = """
import hydra

@hydra.main(version_base=None)
def main(cfg):
    return cfg.x

main()
"""
FEW, MANY = 2, 32


def seconds(sweeper, jobs):
    """Return the time on the clock, and on the processor."""
    limit = [f"hydra.sweeper.n_trials={jobs}"] * (sweeper == "forktune")
    command = ["app.py", "-m", f"hydra/sweeper={sweeper}", f"+x=range(0,{jobs})", *limit]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(APP)
        began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)
        spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
        return time.perf_counter() - began, spent


if __name__ == "__main__":
    for sweeper in ("basic", "forktune"):
        few, many = seconds(sweeper, FEW), seconds(sweeper, MANY)
        for clock, small, large in zip(("clock", "processor"), few, many, strict=True):
            each = (large - small) / (MANY - FEW)
            print(f"{sweeper}, {clock}: {each:.3f} s a job, and {small - FEW * each:.2f} s once")
