"""`Study.save`: a trial's weights, parameters, schedule and score, in a folder of the user's."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec

from forktune import __version__, attaching
from forktune.core import lookup
from forktune.core.compound import all_as_given
from forktune.core.errors import InvalidArgumentError, StorageError
from forktune.core.events import Checkpoint
from forktune.core.records import TrialView
from forktune.core.result import freeze, result_of
from forktune.core.view import StudyView
from forktune.driver.driver import Driver
from forktune.results.masking import Mask
from forktune.results.recipe import recipe_files
from forktune.storage import absolute_path
from forktune.study.retrieval import checkpoint_of, local_path

_SCORE_FILE = "score.json"
_OF_THE_TRIAL = (
    *("state", "value", "values", "step", "constraints", "feasible", "unknown_constraints"),
    *("discarded", "outdated", "attrs"),
)
_SETTINGS = ("directions", "unit", "horizon", "score", "seed", "replicates", "aggregate")


class _Save(msgspec.Struct):
    """What the score file of an earlier save says of it."""

    forktune: str
    study: str
    trial: Annotated[int, msgspec.Meta(ge=0)]
    checkpoints: dict[Annotated[str, msgspec.Meta(pattern=r"^checkpoint(-\d+)?$")], str]
    uid: str | None = None
    files: list[str] | None = None


def save(driver: Driver, folder: str | os.PathLike[str], number: int | None) -> Path:
    target = absolute_path("folder", folder)
    if target.is_relative_to(driver.store.root.resolve()):
        raise InvalidArgumentError(
            f"{target} is in the folder that forktune manages. Name another."
        )
    earlier = _read_save(target)
    with driver.reading() as view:
        earlier = earlier if earlier and _is_ours(view, earlier) else None
        trial = lookup.trial_or_best(view, number)
        checkpoints = _checkpoints(view, trial)
        steps = lookup.schedule(view, trial)
        documents: dict[str, Any] = {
            "params.json": all_as_given(trial.params) | steps[-1][1],
            "schedule.json": [{"from_step": step, "params": params} for step, params in steps],
            _SCORE_FILE: _score(view, trial, checkpoints),
        }
        documents = Mask.of(view)(msgspec.to_builtins(documents)) | recipe_files(view, trial)
    sources = {name: Path(local_path(driver, each)) for name, each in checkpoints.items()}
    for name, source in list(sources.items()):
        if not (checkpoints[name].managed or os.path.exists(source)):  # noqa: PTH110
            message = f"{checkpoints[name].ref!r} is no file here, so {_SCORE_FILE} only names it."
            driver.warn("checkpoint-not-a-file", message)
            del sources[name]
    try:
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
    frozen, settings = freeze(view, trial), view.settings
    return {
        "study": view.name,
        "uid": settings.uid,
        "trial": trial.number,
        **{name: getattr(frozen, name) for name in _OF_THE_TRIAL},
        **({"size": trial.size} if trial.size else {}),
        "metrics": result_of(view, trial).metrics,
        "checkpoints": {name: checkpoint.ref for name, checkpoint in checkpoints.items()},
        "settings": {
            name: getattr(settings, name) for name in (*_SETTINGS, "scheduler", "sampler")
        },
        "commit": trial.code and trial.code.commit,
        "forktune": __version__,
    }


def _is_ours(view: StudyView, earlier: _Save) -> bool:
    if earlier.uid:
        return earlier.uid == view.settings.uid
    # A save without a uid is known by its checkpoints, whose managed names are random.
    replicas = view.trials[earlier.trial].replicas if earlier.trial < len(view.trials) else ()
    known = {ref for replica in replicas for ref in replica.step_of_ref}
    return earlier.study == view.name and known >= {*earlier.checkpoints.values()}


def _read_save(target: Path) -> _Save | None:
    try:
        return msgspec.json.decode((target / _SCORE_FILE).read_bytes(), type=_Save)
    except (OSError, msgspec.DecodeError):
        return None


def _write(
    target: Path, documents: dict[str, Any], sources: dict[str, Path], earlier: _Save | None
) -> None:
    """Make everything aside first, so that a full disk leaves an earlier save whole."""
    listed = earlier.checkpoints if earlier else {}
    models = [name for name in listed if (target / name).exists()]
    ours = [*models, *documents] if earlier else []
    for name in (*documents, *sources):
        if name not in ours and os.path.lexists(target / name):
            raise _refusal(f"{target / name} exists, and is not from a save of this study.")
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target) as folder:
        new, old, score = Path(folder, "new"), Path(folder, "old"), documents[_SCORE_FILE]
        new.mkdir()
        old.mkdir()
        for name, source in sources.items():
            if target.is_relative_to(source.resolve()):
                raise InvalidArgumentError(f"{target} is inside the checkpoint. Name another.")
            _copy(source, new / name)
            attaching.export(new / name)
        score["files"] = _files(new, sources)
        for name in models:
            if _files(target, [name]) and not _files(new, [name]):
                raise _refusal(
                    f"{target / name} holds a model, and trial {score['trial']} has no weights "
                    "here to replace it with."
                )
        if earlier and earlier.files is not None:
            _keep_additions(target, new, earlier, is_same_model=listed == score["checkpoints"])
        for name, content in documents.items():
            if callable(content):
                content(new / name)
            else:
                (new / name).write_bytes(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
        if models:  # Or a power cut could leave neither model.
            _sync(new)
        _swap(target, new, old, [*sources, *documents])


def _keep_additions(target: Path, new: Path, earlier: _Save, *, is_same_model: bool) -> None:
    """Files that the user put beside the weights, such as an export of them, go with those."""
    for name in sorted({*_files(target, earlier.checkpoints)} - {*(earlier.files or ())}):
        if any(part.startswith((".", "__pycache__")) for part in Path(name).parts):
            continue
        if not is_same_model:
            raise _refusal(f"{target / name} was added to the model that was saved there before.")
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(target / name, new / name)


def _swap(target: Path, new: Path, old: Path, names: list[str]) -> None:
    """Move the new files in and the old ones out, or put all back."""
    try:
        for name in names:
            with suppress(FileNotFoundError):
                (target / name).rename(old / name)
            (new / name).rename(target / name)
    except BaseException:
        for name in names:
            if not (new / name).exists():
                (target / name).rename(new / name)
            with suppress(FileNotFoundError):
                (old / name).rename(target / name)
        raise


def _files(root: Path, folders: Iterable[str]) -> list[str]:
    paths = (path for folder in folders for path in (root / folder).rglob("*"))
    return sorted(str(path.relative_to(root)) for path in paths if path.is_file())


def _sync(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file)


def _refusal(cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{cause} Name another folder, or remove it.")


def _copy(source: Path, folder: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, folder)
        return
    folder.mkdir()
    # Some programs name a checkpoint by the prefix of its files.
    parts = [source] if source.exists() else source.parent.glob(f"{glob.escape(source.name)}*")
    for part in parts:
        (shutil.copytree if part.is_dir() else shutil.copy2)(part, folder / part.name)
