"""Programs that call `ft.current_trial()`, for the tests of this folder."""

import sys
import textwrap
from pathlib import Path

import forktune as ft

CLIMB = """
    import forktune as ft

    trial = ft.current_trial()
    lr = trial.suggest_float("lr", 0.1, 1.0)
    w = trial.load_state(init=float)
    for step in trial.steps():
        w += lr
        trial.report(w, step, state=w)
"""
SHARDS = """
    import os, time
    from pathlib import Path
    import forktune as ft

    trial, rank = ft.current_trial(), os.environ["RANK"]
    Path(f"{os.getpid()}.pid").touch()
    done = int(Path(trial.checkpoint, rank).read_text()) if trial.checkpoint else 0
    assert done == trial.start_step
    for step in trial.steps():
        with trial.checkpoint_dir() as folder:
            time.sleep(0.1 * int(rank))
            FAULT
            (folder / rank).write_text(str(step))
        trial.report(step + 100 * int(rank), step)
"""
# It saves at step 1, and has no cause to at step 3, which lasts until a signal comes.
SLOW_AT_3 = """
    import os, signal, socket, time
    from pathlib import Path
    import forktune as ft

    trial = ft.current_trial()
    done = trial.load_state(init=int)
    if os.getenv("RANK", os.getenv("SLURM_PROCID", "0")) == "0":
        print(trial.start_step, file=open("starts", "a"))
    for step in trial.steps():
        if step == 3 and not trial.start_step:
            heard, told = socket.socketpair()
            told.setblocking(False)
            signal.set_wakeup_fd(told.fileno())
            Path(f"{socket.gethostname()}-{os.getpid()}.waits").touch()
            heard.recv(1)
            time.sleep(1)  # The rest of the step.
        done += 1
        trial.report(-done, step, state=done)
"""
# Starts two ranks as a launcher does, but ends neither when the other dies.
TWO_RANKS = ["sh", "-c", 'export WORLD_SIZE=2; RANK=1 "$@" & RANK=0 "$@"; wait', "sh"]


def program(source, launcher=(), **options):
    Path("train.py").write_text(textwrap.dedent(source))
    return ft.Subprocess([*launcher, sys.executable, "train.py"], **options)
