"""`current_trial`: the trial of this process, wherever it comes from."""

import os
import threading
from functools import cache

from forktune.core.errors import InvalidArgumentError
from forktune.running.launchers import OBJECTIVE_VARIABLE
from forktune.running.objective import RUNNING
from forktune.trial import Trial
from forktune.trial.attempt import ONE_PROCESS_ONLY


def current_trial() -> Trial:
    """Return the trial that this program was started for, by `command =` or by `Subprocess`.

    When it must stop, `report` exits the program with status 0. With several ranks, as under
    `torchrun` or `srun`, each gets the same parameters, checkpoint folder and decisions, whichever
    machine it is on. Each must call `report`, and rank 0's values and `state=` count.

    Run by hand, a program gets a stand-in that gives each parameter its default, never stops it
    and saves nothing. Inside an objective, it is that objective's trial.

    >>> import forktune as ft
    >>> def objective(_):
    ...     return ft.current_trial().number
    >>> ft.Study("s", storage=":memory:").run(objective, trials=1, progress=False).best.value
    0.0
    """
    running = RUNNING.copy()
    if trial := running.get(threading.get_ident()):
        return trial
    # It may be a thread that the objective has started.
    return next(iter(running.values())) if len(running) == 1 else _of_this_program()


@cache
def _of_this_program() -> Trial:
    from forktune.programs.dialing import has_a_supervisor

    if has_a_supervisor():
        from forktune.programs.rank import this_attempt

        return Trial(this_attempt())
    if OBJECTIVE_VARIABLE in os.environ:
        raise InvalidArgumentError(ONE_PROCESS_ONLY)
    from forktune.programs.stand_in import StandInAttempt

    return Trial(StandInAttempt())
