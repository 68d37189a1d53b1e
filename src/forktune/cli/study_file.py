"""Reading a study file. Only `StudyFile.objective` ever imports a user's code."""

import importlib
import os
import re
import sys
import tomllib
import traceback
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import time
from pathlib import Path
from typing import Any, Self

from forktune.cli.plugin_tables import (
    SAMPLERS,
    SCHEDULERS,
    build,
    lower_keys,
    lower_words,
    reject_unknown,
)
from forktune.cli.space_table import read_space, with_grid
from forktune.cli.sweep_file import SUFFIXES, Sweep, read_sweep
from forktune.core import checks
from forktune.core.aggregate import Aggregate
from forktune.core.errors import ForktuneError, InvalidArgumentError
from forktune.core.ranking import Direction
from forktune.core.settings import INSTANCE, Score
from forktune.diagnostics.warning import warn
from forktune.programs.objective import Subprocess
from forktune.programs.space import ConditionalSpace
from forktune.running.objective import Objective
from forktune.running.options import Cluster, ExecutorName, RunOptions
from forktune.running.start import prepare_run
from forktune.samplers import TpeSampler
from forktune.storage import MEMORY, with_home
from forktune.storage.urls import hide_passwords, is_url
from forktune.study import DEFAULT_STORAGE, Study, driver_of, load

_MOST_KEY_PARTS = 200
MAX_BYTES = 2**20
STUDY_FILES = (".toml", *SUFFIXES)

# Each plain key, with its type and its description for editors.
STUDY_KEYS: dict[str, tuple[Any, str]] = {
    "name": (str, "The study's name. By default, the file's."),
    "storage": (str, "A SQLite file, relative to this one, or a postgresql:// URL."),
    "direction": (Direction | list[Direction], "A list for several objectives."),
    "unit": (str, "What a step is, such as epoch."),
    "horizon": (int, "The step at which every trial ends."),
    "seed": (int, "Every draw derives from it."),
    "replicates": (int, "The seeds that each trial runs on."),
    "fan_sync_steps": (int, "The interval at which a trial's replicates meet."),
    "aggregate": (Aggregate, "How the replicates' values become one."),
    "checkpoints": (str, "The folder or URL for managed checkpoints."),
    "score": (Score, "Which of its reports a trial is scored by."),
    "keep_best": (int, "How many of the best trials keep their checkpoints."),
    "rehearse": (bool, "Whether to check on the side that a resumed trial trains on faithfully."),
    "sizes": (list[dict[str, float]], "The small sizes to tune at, such as {width = 128}."),
    "target": (dict[str, float], "The size to forecast the best values for."),
    "cooldown": (float, "The last share of the horizon, over which the rate falls to 0."),
    "learn_from": (
        list[str],
        'Earlier studies: "name" in the same storage, "old.toml" or "old.db".',
    ),
}
RUN_KEYS: dict[str, tuple[Any, str]] = {
    "trials": (int, "Sampled trials, in total over all runs."),
    "budget": (int, "Steps trained, in total over all runs."),
    "max_forks": (int, "Forks, in total over all runs."),
    "max_cost": (float, "The reports' cost, by default seconds, in total over all runs."),
    "patience": (int, "Full trials of training without a gain, after which a run ends."),
    "retries": (int, "How often a trial that raised is tried again, from its checkpoint."),
    "timeout": (float, "Seconds after which a run winds down."),
    "trial_timeout": (float, "Seconds after which a trial is killed."),
    "workers": (int, "Trials at once."),
    "executor": (ExecutorName, "Where the objective runs."),
    "cpus_per_trial": (float, "What a Ray actor reserves; else the threads of a worker."),
    "gpus_per_trial": (float, "A whole number, or a fraction below 1."),
    "lease": (float, "Seconds of silence after which a run loses its trials."),
    "preemption_grace": (float, "Seconds that trials have to save, after SIGTERM."),
    "progress": (bool, "Whether to show progress."),
}
PROGRAM_KEYS: dict[str, tuple[Any, str]] = {
    "command": (list[str | float], "The program and its arguments. No shell reads them."),
    "metric": (str, "A regular expression with the groups value and, optionally, step."),
    "checkpoint": (str, "With metric: the file or folder that the program saves itself in."),
    "first_step": (int, "With metric: 0 if the program counts its steps from there."),
    "grace": (float, "Seconds between SIGTERM and SIGKILL."),
    "objective": (str, 'A Python function, as "train.py:train", in place of command and space.'),
}
_KEYS = [*STUDY_KEYS, *RUN_KEYS, *PROGRAM_KEYS, "space", "scheduler", "sampler", "cluster"]
_ALSO_IN_TABLES = {("cluster", "name"), ("scheduler", "patience")}
_WORDS = ("direction", "aggregate", "executor", "score")


@dataclass(frozen=True)
class StudyFile:
    path: Path
    keys: dict[str, Any]
    space: ConditionalSpace
    plugins: dict[str, Any]
    sweep: Sweep | None = None

    @classmethod
    def read(cls, path: str) -> Self:
        try:
            text = _read(Path(path))
            sweep = read_sweep(text) if path.lower().endswith(SUFFIXES) else None
            keys = _in_any_case(sweep.keys if sweep else _parse(text))
            reject_unknown("the file", keys, _KEYS)
            _reject_misplaced(keys)
            space = ConditionalSpace(sweep.spaces) if sweep else read_space(keys.get("space", {}))
            tables = keys | {"sampler": with_grid(keys.get("sampler"), space)}
            kinds = {"scheduler": SCHEDULERS, "sampler": SAMPLERS}
            plugins = {key: build(key, tables[key], kinds[key]) for key in kinds.keys() & keys}
            if sweep:
                own = plugins.get("scheduler") and plugins["scheduler"].default_sampler()
                plugins["sampler"] = sweep.sampler(plugins.get("sampler") or own or TpeSampler())
            return cls(Path(path).absolute(), keys, space, plugins, sweep)
        except (InvalidArgumentError, RecursionError) as error:
            fault = "it is nested too deeply." if isinstance(error, RecursionError) else error
            raise InvalidArgumentError(f"{hide_passwords(path)}: {fault}") from None

    @property
    def name(self) -> str:
        return checks.label("name", self.keys.get("name", self.path.stem))

    @property
    def storage(self) -> str:
        storage = checks.label("storage", self.keys.get("storage", DEFAULT_STORAGE))
        return storage if storage == MEMORY else self._beside(storage)

    def open(self) -> Study:
        settings: dict[str, Any] = (
            self.pick(*STUDY_KEYS) | self.plugins | {"name": self.name, "storage": self.storage}
        )
        if "checkpoints" in settings:
            settings["checkpoints"] = self._beside(
                checks.label("checkpoints", settings["checkpoints"])
            )
        if "learn_from" in settings:
            listed = settings["learn_from"]
            settings["learn_from"] = self._sources(listed if isinstance(listed, list) else [listed])
        return Study(**settings)

    def _sources(self, listed: list[object]) -> Iterator[Study]:
        """Yield the studies to learn from. One may be gone once all are copied into the log."""
        for given in listed:
            try:
                yield self._earlier(given)
            except ForktuneError as error:
                if self._sources_learnt() < len(listed):
                    raise
                message = f"learn_from: {error} The study goes on with what it has learnt already."
                warn("earlier-study-unused", message)

    def _sources_learnt(self) -> int:
        with (
            suppress(ForktuneError),
            load(self.name, self.storage) as study,
            driver_of(study).reading() as view,
        ):
            return len(view.sources)
        return 0

    def _earlier(self, given: object) -> Study:
        """Open a study that `learn_from` names: by its study file, its database or its name."""
        source = checks.label("Each study in learn_from", given)
        if source.lower().endswith(STUDY_FILES):
            file = StudyFile.read(self._beside(source))
            return load(file.name, file.storage)
        if is_url(source) or source.lower().endswith(".db"):
            return load(None, self._beside(source))
        return load(source, self.storage)

    def check_run(self, objective: Objective, options: dict[str, Any]) -> None:
        """Refuse a bad run before its database is made, so that it leaves nothing behind."""
        if not is_url(self.storage) and not Path(self.storage).exists():
            keys = self.keys | {"storage": MEMORY, "learn_from": []}
            if is_url(keys.get("checkpoints")):  # Opening would write to it.
                del keys["checkpoints"]
            with warnings.catch_warnings(action="ignore"):
                rehearsal = replace(self, keys=keys).open()
                prepare_run(driver_of(rehearsal), objective, RunOptions(**options))

    def run_options(self) -> dict[str, Any]:
        options = self.pick(*RUN_KEYS)
        if (table := self.keys.get("cluster")) is None:
            return options
        if not isinstance(table, dict):
            raise checks.refuse("cluster", 'a table, with type = "slurm"', table)
        if "executor" in options:
            raise InvalidArgumentError(
                f"{self.path.name} has both executor and [cluster]. Drop one."
            )
        given = {
            key.replace("-", "_"): value.isoformat() if isinstance(value, time) else value
            for key, value in lower_keys("cluster", table).items()
        }
        if "type" not in given:
            raise InvalidArgumentError("[cluster] needs a type: slurm, pbs, lsf, sge or htcondor.")
        if "n_workers" in given:
            options.setdefault("workers", given.pop("n_workers"))
        if "log_directory" in given:
            given["log_directory"] = self._beside(
                checks.label("log_directory", given["log_directory"])
            )
        kind = str(lower_words(given.pop("type")))
        return options | {"executor": Cluster(kind, given, self.path.with_suffix(".jobs"))}

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: self.keys[name] for name in names if name in self.keys}

    def objective(self) -> Objective:
        if self.sweep:
            return self.sweep.program(self.path.parent, **self.pick(*PROGRAM_KEYS))
        if "objective" in self.keys:
            if clash := self.pick(*(key for key in [*PROGRAM_KEYS, "space"] if key != "objective")):
                raise InvalidArgumentError(
                    f"{self.path.name} has both objective and {next(iter(clash))}. A Python "
                    "objective stands for command and space, so drop one of them."
                )
            return _import(checks.label("objective", self.keys["objective"]), self.path.parent)
        if "command" not in self.keys:
            raise InvalidArgumentError(
                f'{self.path.name} has nothing to run. Add command = [...] or objective = "file.py:'
                'function", above the first [table].'
            )
        return Subprocess(space=self.space, cwd=self.path.parent, **self.pick(*PROGRAM_KEYS))

    def _beside(self, path: str) -> str:
        return path if is_url(path) else str(self.path.parent / with_home("A path", path))


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if raw.startswith(b"SQLite format"):
            raise InvalidArgumentError("it is a database, and this command takes a study file.")
        if len(raw) > MAX_BYTES:
            raise InvalidArgumentError("it is over 1 MiB, the limit for a study file.")
        return raw.decode("utf-8-sig")
    except OSError as error:
        raise InvalidArgumentError(f"{error.strerror}. `forktune init` writes one.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidArgumentError(f"line {line} is not UTF-8. Save the file as UTF-8.") from None


def _parse(text: str) -> dict[str, Any]:
    # tomllib's time grows with the square of the parts in a key.
    if any(piece.count(".") >= _MOST_KEY_PARTS for piece in re.split("[=,\n]", text)):
        raise InvalidArgumentError(f"a key has over {_MOST_KEY_PARTS} parts, the limit.")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InvalidArgumentError(_syntax_error(str(error), text)) from None


def _syntax_error(message: str, text: str) -> str:
    """Return the parser's message with its line quoted, which shows invisible characters."""
    lines = text.rstrip().split("\n")
    message = message.replace("at end of document", f"at line {len(lines)}, the end")
    place = re.search(r"at line (\d+)", message)
    line = lines[min(int(place[1]), len(lines)) - 1] if place else ""
    hint = " Put patterns and paths in 'single quotes'." if "Unescaped" in message else ""
    return f"{message}: {hide_passwords(line.rstrip())[:120]!r}.{hint}"


def _in_any_case(keys: dict[str, Any]) -> dict[str, Any]:
    """Return the keys, and the values that are words of forktune's own, in lower case."""
    keys = lower_keys("the file", keys)
    for key in keys.keys() & _WORDS:
        keys[key] = lower_words(keys[key])
    if lower_words(keys.get("unit")) == INSTANCE:
        keys["unit"] = INSTANCE
    return keys


def _reject_misplaced(keys: dict[str, Any]) -> None:
    """Refuse a plain key inside a table, where TOML puts any key added at the end of a file."""
    for table in ("space", "scheduler", "sampler", "cluster"):
        for key, value in keys[table].items() if isinstance(keys.get(table), dict) else ():
            is_a_parameter = table == "space" and (
                isinstance(value, dict) or lower_words(value) == "bool"
            )
            if key in _KEYS and not is_a_parameter and (table, key) not in _ALSO_IN_TABLES:
                raise InvalidArgumentError(
                    f"{key!r} is inside [{table}]. Move it above the first [table]."
                )


def _import(reference: str, folder: Path) -> Objective:
    source, _, function = reference.rpartition(":")
    if not source or not function:
        raise checks.refuse("objective", 'of the form "train.py:train"', reference)
    file = folder / source
    if source.endswith(".py") and not file.is_file():
        raise InvalidArgumentError(f"The objective's file {file} does not exist.")
    # By name from its own folder, which is also how workers will find it.
    search, name = (file.parent, file.stem) if source.endswith(".py") else (folder, source)
    os.chdir(folder)
    sys.path.insert(0, str(search))
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
        where = f", line {own[-1].lineno}" if own else ""
        cause = f"{type(error).__name__}: {error}"
        raise InvalidArgumentError(f"Importing {source}{where} failed. {cause}") from None
    if source.endswith(".py") and not file.samefile(getattr(module, "__file__", None) or folder):
        raise InvalidArgumentError(f"{source} has the name of another module. Rename it.")
    functions = [key for key, value in vars(module).items() if callable(value)]
    if function not in functions:
        raise InvalidArgumentError(checks.unknown(f"function in {source}", function, functions))
    objective: Objective = getattr(module, function)
    return objective
