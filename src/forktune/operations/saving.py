"""`Study.save`: a trial's weights, parameters, schedule and score, in a folder of the user's."""

import glob
import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from forktune import __version__
from forktune.core import results
from forktune.core.errors import InvalidArgumentError, StorageError
from forktune.core.events import Checkpoint
from forktune.core.records import TrialView
from forktune.core.view import StudyView
from forktune.driver.driver import Driver
from forktune.operations.retrieval import checkpoint_of, local_path
from forktune.storage import absolute_path

_SCORE_FILE = "score.json"
_SETTINGS = ("directions", "unit", "horizon", "score", "seed", "replicates", "aggregate")


def save(driver: Driver, folder: str | os.PathLike[str], number: int | None) -> Path:
    target = absolute_path("folder", folder)
    if target.is_relative_to(driver.store.root.resolve()):
        raise InvalidArgumentError(
            f"{target} is in the folder that forktune manages. Name another."
        )
    with driver.reading() as view:
        trial = results.trial_or_best(view, number)
        checkpoints = _checkpoints(view, trial)
        steps = results.schedule(view, trial)
        documents: dict[str, Any] = {
            "params.json": dict(trial.params),
            "schedule.json": [{"from_step": step, "params": params} for step, params in steps],
            _SCORE_FILE: _score(view, trial, checkpoints),
        }
    sources = {name: Path(local_path(driver, each)) for name, each in checkpoints.items()}
    for name, source in list(sources.items()):
        if not (checkpoints[name].managed or os.path.exists(source)):  # noqa: PTH110
            message = f"{checkpoints[name].ref!r} is no file here, so {_SCORE_FILE} only names it."
            driver.warn(message, message)
            del sources[name]
    try:
        earlier = _earlier_save(target, documents[_SCORE_FILE]["study"], [*documents], [*sources])
        _write(target, documents, sources, earlier)
    except OSError as error:
        raise StorageError(f"Cannot save in {target}: {error.strerror or error}.") from error
    return target


def _checkpoints(view: StudyView, trial: TrialView) -> dict[str, Checkpoint]:
    """Return them by the name of their folder. A trial that never saved has none."""
    has_saved = any(replica.checkpoints or replica.gone for replica in trial.replicas)
    if not has_saved and not (trial.peak and view.managed):
        return {}
    return {
        f"checkpoint-{index}" if trial.is_fan else "checkpoint": checkpoint_of(view, trial, index)
        for index in range(len(trial.replicas))
    }


def _score(view: StudyView, trial: TrialView, checkpoints: dict[str, Checkpoint]) -> dict[str, Any]:
    frozen, settings = results.freeze(view, trial), view.settings
    own = ("state", "value", "values", "step", "constraints", "feasible", "discarded", "attrs")
    return {
        "study": view.name,
        "trial": trial.number,
        **{name: getattr(frozen, name) for name in own},
        "metrics": frozen.metrics.get(frozen.step or 0, {}),
        "checkpoints": {name: checkpoint.ref for name, checkpoint in checkpoints.items()},
        "settings": {
            name: getattr(settings, name) for name in (*_SETTINGS, "scheduler", "sampler")
        },
        "commit": trial.code and trial.code.commit,
        "forktune": __version__,
    }


def _earlier_save(target: Path, study: str, files: list[str], folders: list[str]) -> list[str]:
    """Return the checkpoints of this study's last save there. Nothing else may be overwritten."""
    earlier: dict[str, Any] = {}
    with suppress(OSError, ValueError, TypeError):
        earlier = dict(json.loads((target / _SCORE_FILE).read_bytes()))
    is_ours = "forktune" in earlier and earlier.get("study") == study
    listed = earlier.get("checkpoints", ()) if is_ours else ()
    new = [name for name in folders if name not in listed] if is_ours else [*files, *folders]
    if taken := [name for name in new if (target / name).exists()]:
        raise InvalidArgumentError(
            f"{target / taken[0]} exists, and is not from a save of this study. Name another "
            "folder, or remove it."
        )
    return [path.name for path in target.glob("checkpoint*") if path.name in listed]


def _write(
    target: Path, documents: dict[str, Any], sources: dict[str, Path], earlier: list[str]
) -> None:
    """Make everything aside first, so that a full disk leaves an earlier save whole."""
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target) as aside:
        for name, source in sources.items():
            if target.is_relative_to(source.resolve()):
                raise InvalidArgumentError(f"{target} is inside the checkpoint. Name another.")
            _copy(source, Path(aside, name))
        for name, content in documents.items():
            text = msgspec.json.format(msgspec.json.encode(content))
            Path(aside, name).write_bytes(text + b"\n")
        for name in {*earlier, *sources}:
            with suppress(FileNotFoundError):
                (target / name).rename(Path(aside, f"old {name}"))
        for name in (*sources, *documents):
            Path(aside, name).replace(target / name)


def _copy(source: Path, folder: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, folder)
        return
    folder.mkdir()
    # Some programs name a checkpoint by the prefix of its files.
    parts = [source] if source.exists() else source.parent.glob(f"{glob.escape(source.name)}*")
    for part in parts:
        (shutil.copytree if part.is_dir() else shutil.copy2)(part, folder / part.name)
