"""Which tool wrote a CSV, and so which of its columns hold values, parameters and states."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.space import MAX_PARAMS, Space
from forktune.core.view import StudyView
from forktune.core.wording import count

T = TypeVar("T")

# Optuna has a column for each named constraint, and one with a list for a sampler's own.
_CONSTRAINT = r"constraints[._](.+)|system_attrs_constraints(?::(.+))?"
_VALUE_PREFIXES = ("", "metrics.", "summary.", "values_", "mean_test_")
_SIZE_PREFIXES = ("size.", "size_", "", "params.", "params_", "param_", "config/", "user_attrs_")
_MOST_NAMED = 12


class Layout(NamedTuple):
    """The patterns match whole names of columns, in any case."""

    # None for a table that a person may have typed.
    tool: str | None
    # A header with all of these is the tool's.
    marks: tuple[str, ...] = ()
    # Its group is the parameter's name. If any column matches, only those are parameters.
    parameter: str = r"params?[._](.+)"
    # The tool's own columns, which are no parameters.
    own: str = ""
    value: str = r"value|values?_.+"
    steps: tuple[str, ...] = ()


_WANDB = Layout(
    "W&B",
    parameter=r"config\.(.+)",
    own=r"name|id|state|notes|user|tags|created|updated|end time|runtime|sweep|agent|group"
    r"|job type|hostname|description|commit|github|gpu (count|type)|_.*|summary\..*",
)
_LAYOUTS = (
    Layout("MLflow", ("run_id", "status"), r"params\.(.+)", own=".*"),
    Layout(
        "MLflow",
        ("run id", "status"),
        r"params\.(.+)",
        own=r"start time|duration|run id|name|source (type|name)|user|status|mlflow\..*",
    ),
    Layout(
        "Ray Tune",
        ("trial_id", "training_iteration"),
        r"config/(.+)",
        own=".*",
        steps=("training_iteration",),
    ),
    Layout("scikit-learn", ("params", "mean_fit_time"), r"param_(.+)", ".*", "mean_test_score"),
    *(_WANDB._replace(marks=("name", mark)) for mark in ("state", "runtime", "created")),
    Layout(
        None,
        own=r"number|trial|state|status|parent|(start_|last_)?step|seconds|cost|discarded|duration"
        r"|checkpoint|reason|datetime_.*|(user_|system_)?attrs[._].*|(metrics|constraints)[._].*",
        steps=("step", "last_step"),
    ),
)


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """What the user has said of the columns, and the spaces that the study knows."""

    values: Sequence[str] = ()
    params: Sequence[str] = ()
    ignored: Sequence[str] = ()
    spaces: Mapping[str, Space] = field(default_factory=dict)


class Columns:
    """The place in a row of each thing that a result needs."""

    def __init__(self, header: list[str], view: StudyView, wanted: Wanted) -> None:
        self.header, self._wanted = header, wanted
        if twice := [name for name, times in Counter(header).items() if name and times > 1]:
            raise InvalidArgumentError(f"The header has {twice[0][:80]!r} twice. Rename one.")
        for name in {*wanted.ignored} - {*header}:
            raise InvalidArgumentError(checks.unknown("column", name, header[:100]))
        lowered = {name.lower() for name in header}
        self.layout = next(each for each in _LAYOUTS if lowered.issuperset(each.marks))
        self._free = {i: name for i, name in enumerate(header) if name not in wanted.ignored}
        self.values = self._values(view)
        self.sizes = {key: self._size(key) for key in view.settings.any_size}
        self.params = self._take(self._parameters())
        if len(self.params) > MAX_PARAMS:
            raise InvalidArgumentError(
                f"It has {len(self.params):,} columns of parameters, and a trial can have "
                f"{MAX_PARAMS:,}. Name the right ones with --param."
            )
        # A name, or None for a list of constraints.
        self.constraints = {i: m[1] or m[2] for i, m in self._matching(_CONSTRAINT).items()}
        self.others = {name.lower(): index for index, name in self._free.items()}

    def _values(self, view: StudyView) -> list[int]:
        named = [self._find(name, _VALUE_PREFIXES) for name in self._wanted.values]
        found = [index for index in named if index is not None]
        if not named:
            found = list(self._take(self._matching(self.layout.value)))
        if not found or None in named:
            lacking = self._wanted.values[named.index(None)] if named else "value"
            raise InvalidArgumentError(
                f"Its header has no column {lacking!r}, only {_some(self.header)}. Name the "
                "scores' column with --value. If that is not the header, pass --header LINE or "
                "--delimiter."
            )
        if len(found) != len(view.directions):
            raise InvalidArgumentError(
                f"The study has {count(len(view.directions), 'objective')}, and the file "
                f"{count(len(found), 'column')} of values. Name the right ones with --value."
            )
        for index, direction in zip(found, view.directions, strict=True):
            is_score = self.header[index].startswith(("mean_test_", "mean_train_"))
            if self.layout.tool == "scikit-learn" and is_score and direction == "minimize":
                raise InvalidArgumentError(
                    f"A higher {self.header[index]} is better, and this study minimizes. Import it "
                    'into one with direction="maximize".'
                )
        return found

    def _size(self, key: str) -> int:
        if (index := self._find(key, _SIZE_PREFIXES)) is None:
            raise InvalidArgumentError(f"The study's sizes have {key!r}, and no column has that.")
        return index

    def _parameters(self) -> dict[int, str]:
        spaces, layout = self._wanted.spaces, self.layout
        prefixed = {index: match[1] for index, match in self._matching(layout.parameter).items()}
        # A spreadsheet's user may have written Lr for lr.
        known = {name.lower(): name for name in spaces} | {name: name for name in spaces}
        names = {
            i: known.get(n, known.get(n.lower(), n)) for i, n in (self._free | prefixed).items()
        }
        if self._wanted.params:
            places = {name: i for i, name in [*self._free.items(), *names.items()]}
            places |= {name: index for index, name in prefixed.items()}
            for name in {*self._wanted.params} - places.keys():
                raise InvalidArgumentError(checks.unknown("column", name, [*places][:100]))
            return {places[name]: names[places[name]] for name in self._wanted.params}
        own = self._matching(rf"|unnamed: \d+|{layout.own}")
        found = prefixed or {i: n for i, n in names.items() if n in spaces or i not in own}
        if layout.tool and not prefixed and len(found) > 1:
            among, found = [*found.values()], {i: n for i, n in found.items() if n in spaces}
            if not found:
                raise InvalidArgumentError(
                    f"{layout.tool} does not say which of {_some(among)} are parameters, and which "
                    "are metrics. Name each parameter with --param."
                )
        if not found:
            raise InvalidArgumentError("It has no column of parameters. Name them with --param.")
        return {index: names[index] for index in found}

    def _find(self, name: str, prefixes: Sequence[str]) -> int | None:
        places = {each.lower(): index for index, each in self._free.items()}
        places |= {each: index for index, each in self._free.items()}
        spellings = (form for prefix in prefixes for form in (prefix + name, prefix + name.lower()))
        index = next((places[each] for each in spellings if each in places), None)
        if index is not None:
            del self._free[index]
        return index

    def _matching(self, pattern: str) -> dict[int, re.Match[str]]:
        matches = {i: re.fullmatch(pattern, name, re.I | re.S) for i, name in self._free.items()}
        return {index: match for index, match in matches.items() if match}

    def _take(self, found: dict[int, T]) -> dict[int, T]:
        self._free = {index: name for index, name in self._free.items() if index not in found}
        return found


def _some(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:_MOST_NAMED])
    return shown + f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
