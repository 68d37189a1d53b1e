"""The file or folder in which an unchanged script saves itself."""

import glob
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from forktune.core.errors import ProgramError
from forktune.programs.template import render


class Version(NamedTuple):
    """What a path holds at one moment: each file's time, size, inode and name."""

    path: Path
    files: tuple[tuple[int, int, int, str], ...]

    def copy_to(self, folder: Path) -> None:
        """Raise `Changed` if the copy may not be of this version."""
        try:
            copy(self.path, folder / self.path.name)
        except (FileNotFoundError, shutil.Error):
            if version_of(self.path) == self:
                raise
        if version_of(self.path) != self:
            raise Changed


class Changed(Exception):
    """The script wrote to its checkpoint while that was being copied."""


class SavedFiles:
    """`template` may hold the placeholders of a command, `{step}`, and a glob's wildcards."""

    def __init__(self, template: str, values: Mapping[str, Any], cwd: Path) -> None:
        self._template, self._cwd = template, cwd
        self._values = {k: glob.escape(v) if isinstance(v, str) else v for k, v in values.items()}
        self.names_the_step = bool(re.search(r"\{step[:}]", template))
        any_step = re.sub(r"\{step(:[^}]*)?\}", "*", template)
        # What an earlier trial left is not this one's.
        self._stale = set(self._matches(render([any_step], self._values)[0]))

    def newest(self, step: int) -> Version | None:
        """Return the latest that this attempt has written. `step` is as the script counts."""
        found = self._matches(render([self._template], {**self._values, "step": step})[0])
        fresh = (version for version in found if version not in self._stale)
        return max(fresh, key=lambda version: max(version.files), default=None)

    def _matches(self, pattern: str) -> list[Version]:
        names = glob.glob(pattern, root_dir=self._cwd)  # noqa: PTH207 - It takes absolute ones too.
        return list(filter(None, (version_of(self._cwd / name) for name in names)))


def version_of(path: Path) -> Version | None:
    with suppress(FileNotFoundError):
        files = sorted(filter(Path.is_file, path.rglob("*") if path.is_dir() else [path]))
        stats = ((file.stat(), str(file)) for file in files)
        if found := tuple((s.st_mtime_ns, s.st_size, s.st_ino, name) for s, name in stats):
            return Version(path, found)
    return None


def hand_back(checkpoint: str, target: Path, *, is_folder: bool) -> Path:
    """Copy what forktune kept to `target` or into it, so that the script may write to its copy."""
    kept = list(Path(checkpoint).iterdir()) if Path(checkpoint).is_dir() else []
    if len(kept) != 1:
        raise ProgramError(f"{checkpoint} was not saved through the key `checkpoint`.")
    target = target / kept[0].name if is_folder else target
    target.parent.mkdir(parents=True, exist_ok=True)
    copy(kept[0], target)
    return target


def copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)
