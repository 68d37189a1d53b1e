"""What a checkpoint holds beside its state, and turning it into the frameworks' own files.

The pickle in `state.pkl` has a plain state dict for each keyword. What only resuming needs follows
it as a *trailer*, which `pickle.load` does not reach. Each further rank has a file that holds only
a trailer, with whatever of its state differs from rank 0's. Sharded tensors are in a folder.
"""

import copy
import io
import shutil
import struct
import sys
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeAlias

from forktune.attaching import shards
from forktune.attaching.contents import fingerprint
from forktune.attaching.kinds import part_named
from forktune.attaching.parts import Notes, Part

# The fingerprint of each entry of each keyword's state dict.
Prints: TypeAlias = dict[str, dict[Any, str]]

# Where `state=` goes, if objects are attached too.
OWN_STATE = "state"

_STATE_FILE = "state.pkl"
# A trailer ends with the length of its pickle, and this mark. A pickle itself ends with a period.
_MARK, _FOOTER = b"forktune", struct.Struct("<Q8s")


@dataclass
class Resume:
    """What only resuming needs. It is stored as a dict."""

    generators: dict[str, Any] = field(default_factory=dict)
    # Whether training began with `trial.steps()`, which is then where the generators are restored.
    began_at_steps: bool = False
    # The fingerprint of each generator as the objective had seeded it, if there are ranks to add.
    seeded: dict[str, str] = field(default_factory=dict)
    ranks: int | None = None
    params: dict[str, Any] = field(default_factory=dict)
    horizon: int | None = None
    # By keyword, the name of its part and that part's notes.
    parts: dict[str, tuple[str, Notes]] = field(default_factory=dict)
    # What an integration has to remember, and its framework's own state has no place for.
    extras: dict[str, Any] = field(default_factory=dict)
    # The part that exports an integration's state, which is otherwise left as a pickle.
    exporter: str | None = None
    # On a further rank: the state dicts that replace rank 0's, and the entries that do.
    own_states: dict[str, Any] = field(default_factory=dict)
    own_entries: dict[str, dict[Any, Any]] = field(default_factory=dict)

    def keep_differences(self, states: dict[str, Any], first: Prints) -> None:
        """Keep what rank 0 does not save already. So a replicated model is stored once."""
        for keyword, own in prints_of(states).items():
            state, theirs = states[keyword], first.get(keyword, {})
            if isinstance(state, dict) and own.keys() == theirs.keys():
                self.own_entries[keyword] = {k: state[k] for k in own if own[k] != theirs[k]}
            elif own != theirs:
                self.own_states[keyword] = state

    def with_differences(self, first: dict[str, Any]) -> dict[str, Any]:
        """Return this rank's state dicts, given rank 0's."""
        states = first | self.own_states
        for keyword, entries in self.own_entries.items():
            states[keyword] = copy.copy(states[keyword])
            states[keyword].update(entries)
        return states


def prints_of(states: dict[str, Any]) -> Prints:
    return {
        keyword: {
            key: fingerprint(entry)
            for key, entry in (state if isinstance(state, dict) else {None: state}).items()
        }
        for keyword, state in states.items()
    }


def trailer(resume: Resume) -> bytes:
    """Return nothing for a state that is all that resuming needs."""
    from forktune.storage import saved_state

    if not (resume.parts or resume.generators or resume.extras or resume.exporter):
        return b""
    saved_state.dump(vars(resume), file := io.BytesIO())
    return file.getvalue() + _FOOTER.pack(file.tell(), _MARK)


def append(folder: Path, rank: int, content: bytes) -> None:
    with _path(folder, rank).open("ab") as file:
        file.write(content)


def read(folder: Path, rank: int) -> Resume | None:
    """Return a rank's. One that saved none gets rank 0's."""
    return _read_trailer(_path(folder, rank)) or _read_trailer(_path(folder, 0))


def copy_state(source: Path, target: Path) -> None:
    """Add all that was saved as state in one checkpoint to another, which has only user's files."""
    for file in source.glob("*.pkl"):
        if not (target / file.name).exists():
            shutil.copy(file, target)
    if (source / shards.FOLDER).is_dir():
        shutil.copytree(source / shards.FOLDER, target / shards.FOLDER, dirs_exist_ok=True)


def export(folder: Path) -> None:
    """In the copy of a checkpoint, replace what was attached by a file for each keyword.

    Sharded tensors are made whole, one keyword at a time. A keyword whose state differs between
    the ranks gets a file for each rank. Where the framework is not installed, nothing changes.
    """
    paths = list(takewhile(Path.exists, (_path(folder, rank) for rank in count())))
    try:
        ranks = list(filter(None, map(_read_trailer, paths)))
        if not (ranks and (ranks[0].parts or ranks[0].exporter)):
            return
        first = _load(folder / _STATE_FILE)
        exporter = part_named(ranks[0].exporter or "parts.OwnState")
        kinds = {keyword: part_named(kind) for keyword, (kind, _) in ranks[0].parts.items()}
    except ImportError:
        return
    for path in paths:
        path.unlink()
    taken = {path.stem for path in folder.iterdir()}  # By files from `checkpoint_dir`.
    if not kinds or OWN_STATE in first:
        exporter.export(first[OWN_STATE] if kinds else first, ranks[0].extras, folder / OWN_STATE)
    for rank, resume in enumerate(ranks):
        states = resume.with_differences(first) if kinds else {}
        for keyword, (_, notes) in resume.parts.items():
            if not rank or keyword in resume.own_states or resume.own_entries.get(keyword):
                stem = f"{keyword}-rank-{rank}" if rank else keyword
                stem += "-attached" * (stem in taken)
                export_part = kinds.get(keyword, Part).export
                export_part(shards.whole(states[keyword], folder), notes, folder / stem)
    shutil.rmtree(folder / shards.FOLDER, ignore_errors=True)


def write_plain(state: Any, stem: Path) -> None:
    """Write a state that is no framework's: with `torch.save` if it has tensors, else pickled."""
    if (torch := sys.modules.get("torch")) and _holds(state, torch.Tensor):
        torch.save(state, f"{stem}.pt")
    else:
        write_pickle(state, stem)


def write_pickle(state: Any, stem: Path) -> None:
    from forktune.storage import saved_state

    with Path(f"{stem}.pkl").open("wb") as file:
        saved_state.dump(state, file)


def _holds(state: Any, kind: type) -> bool:
    members = state.values() if isinstance(state, dict) else state
    is_nested = isinstance(state, dict | list | tuple)
    return any(_holds(each, kind) for each in members) if is_nested else isinstance(state, kind)


def _path(folder: Path, rank: int) -> Path:
    return folder / (f"forktune-rank-{rank}.pkl" if rank else _STATE_FILE)


def _read_trailer(path: Path) -> Resume | None:
    from forktune.storage import saved_state

    if not path.is_file() or (size := path.stat().st_size) < _FOOTER.size:
        return None
    with path.open("rb") as file:
        file.seek(size - _FOOTER.size)
        length, mark = _FOOTER.unpack(file.read())
        if mark != _MARK:
            return None
        file.seek(size - _FOOTER.size - length)
        return Resume(**saved_state.load(file))


def _load(path: Path) -> Any:
    from forktune.storage import saved_state

    with path.open("rb") as file:
        return saved_state.load(file)
