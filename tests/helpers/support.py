"""Helpers that several test files share."""

import hashlib
import inspect
import pkgutil
import secrets
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
from click.testing import CliRunner

import forktune as ft
from forktune import integrations
from forktune.cli.main import main

import services

ROOT = Path(__file__).parents[2]
# The lowest `trial.number` that an objective sees in a rehearsal.
FIRST_REHEARSAL = 1_000_000
HELPERS = ROOT / "tests/helpers"
STORAGES = ["memory", "sqlite", "postgres"]
EXECUTORS = ["inline", "process", "ray", "dask"]
INTEGRATIONS = pkgutil.iter_modules(integrations.__path__, "forktune.integrations.")
PUBLIC_MODULES = [
    "forktune",
    *(f"forktune.{name}" for name in ("schedulers", "samplers", "testing", "plots")),
    *(module.name for module in INTEGRATIONS if "._" not in module.name),
]

# Its arguments: the storage, its value, "held" or "free", the trials and the executor.
HELD_DRIVER = """
    import sys, time
    from pathlib import Path
    import forktune as ft

    _, storage, value, mode, trials, executor = sys.argv

    def objective(trial):
        Path(f"started {value} {trial.number}").touch()
        while mode == "held" and not Path("go").exists():
            time.sleep(0.01)
        return float(value)

    ft.Study("s", storage=storage).run(objective, trials=int(trials), lease=2, executor=executor)
"""


def random_study(name="s", **settings):
    """It samples at random, unless its scheduler has a sampler of its own."""
    scheduler = settings.get("scheduler")
    if not (isinstance(scheduler, ft.Scheduler) and scheduler.default_sampler()):
        settings.setdefault("sampler", ft.RandomSampler())
    return ft.Study(name, **settings)


def memory_study(**settings):
    return random_study("test", storage=":memory:", **{"direction": "minimize"} | settings)


class Place:
    """Where the studies below are kept, and where `run` trains. See the fixture `everywhere`."""

    storage = "memory"
    _executor = "inline"  # Private, or a run would warn that a Dask client stays behind.
    # The database of `stored_study`, and the settings that go with it.
    database = "forktune.db"
    checkpoints = None

    @staticmethod
    def new_database():
        return f"{secrets.token_hex(4)}.db"


def public_names(module):
    return [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]


def move(request, monkeypatch, storage, executor):
    monkeypatch.setattr(Place, "storage", storage)
    monkeypatch.setattr(Place, "_executor", executor_named(request, executor))
    if storage == "postgres":
        monkeypatch.setattr(Place, "database", request.getfixturevalue("postgres"))
        server = request.getfixturevalue("postgres_server")
        monkeypatch.setattr(Place, "new_database", server.new_url)
        monkeypatch.setattr(Place, "checkpoints", "forktune.db.checkpoints")


def executor_named(request, name):
    """Return what `executor=` takes, with its cluster started."""
    if name == "ray":
        request.getfixturevalue("ray_cluster")
    return request.getfixturevalue("dask_client") if name == "dask" else name


def stored_study(name="s", **settings):
    return random_study(name, storage=Place.database, checkpoints=Place.checkpoints, **settings)


def load(name="s"):
    return ft.load(name, Place.database)


def new_study(**settings):
    settings.setdefault("direction", "minimize")
    if Place.storage == "memory":
        return memory_study(**settings)
    # In a database of its own, since Hyperband's brackets depend on the study's name.
    return random_study("test", storage=Place.new_database(), checkpoints="apart", **settings)


def pbt_study(horizon=40, direction="minimize", seed=0, **options):
    return new_study(
        horizon=horizon, direction=direction, seed=seed, scheduler=ft.Pbt(10, **options)
    )


def run(study, objective, **limits):
    if Place._executor != "inline":
        limits.setdefault("executor", Place._executor)
    return study.run(objective, progress=False, **limits)


def execute(database, statement):
    """SQL that both databases understand."""
    if "://" in database:
        return services.sql(database, statement)
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def climb(trial):
    """Each step adds lr to w, and the score is w."""
    lr = trial.suggest_float("lr", 0.1, 1.0)
    w = trial.load_state(init=float)
    for step in trial.steps():
        w += lr
        trial.report(w, step, state=w)


def report_each(study, values, step=10, **limits):
    """Ask for one member for each value, then have each report it with a checkpoint."""
    members = [study.ask(**({"trials": len(values)} | limits)) for _ in values]
    decisions = []
    for member, value in zip(members, values, strict=True):
        member.suggest_float("lr", 0.001, 10.0)
        member.record_checkpoint(f"{member.number}@{step}")
        decisions.append(member.report(value, step))
    return members, decisions


def children(study):
    return [trial for trial in study.trials if trial.parent is not None]


def states(study):
    return [trial.state for trial in study.trials]


def story(study):
    """All that two runs of the same study must agree on."""
    return [
        (t.number, t.state, t.params, t.values, t.reports, t.parent, t.start_step, t.reason)
        for t in study.trials
    ]


def checkpoint_folders():
    return sorted(Path().glob("*.checkpoints/*/trial-*"))


def snapshot(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def cli(*arguments, **options):
    command = [sys.executable, "-m", "forktune", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def command(*arguments):
    """As `cli`, without the cost of a process. It still opens the study anew each time."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def wait_until(condition, seconds=services.PATIENCE):
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "the condition never came true"
        # Ever more slowly, so that a costly condition does not starve what it waits for.
        time.sleep(min(0.01 + waited / 100, 0.25))
    return result


def growing_limits(seconds):
    """Yield ever longer time limits, for a test that needs some work to fit within one.

    Leave the loop once the work has fitted. On an idle machine the first limit is enough.
    """
    while seconds < 60:
        yield seconds
        seconds *= 3
    raise AssertionError("the work did not fit within the longest time limit")


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def succeeded(process):
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return output


def pretrained(name):
    """Download a model from Hugging Face, or skip the test on a machine that cannot."""
    import pytest
    from transformers import AutoModel, AutoTokenizer

    try:
        AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
