"""Reading a W&B sweep file as the keys of a study file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from forktune.cli.plugin_tables import reject_unknown
from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.extras import needs_extra
from forktune.core.sampler import Sampler
from forktune.core.space import Numeric, Space
from forktune.programs.sweeps.agent import SweepProgram
from forktune.programs.sweeps.distributions import Distribution
from forktune.programs.sweeps.sampler import SweepSampler

SUFFIXES = (".yaml", ".yml")

_OURS = "forktune"
_KEYS = [
    *("program", "command", "method", "metric", "parameters", "early_terminate", "run_cap"),
    *("name", "description", "project", "entity", _OURS),
]
# Keys of a study file that a sweep gives in its own way.
_TAKEN = ("command", "metric", "objective", "space", "direction", "first_step")
_SAMPLERS = {"grid": "grid", "random": "random", "bayes": None}
_MOST_VALUES = 100_000


class Sweep(NamedTuple):
    given: dict[str, Any]
    # As a study file has them.
    keys: dict[str, Any]
    distributions: dict[str, Distribution]
    spaces: dict[str, Space]
    paths: dict[str, tuple[str, ...]]

    def program(self, folder: Path, **options: Any) -> SweepProgram:
        return SweepProgram(self.given, self.spaces, self.paths, folder, **options)

    def sampler(self, inner: Sampler) -> Sampler:
        method, target = self.given["method"], self.given["metric"].get("target")
        drawn = {} if method == "grid" else self.distributions
        shapes = {name: each for name, each in drawn.items() if each.is_shaped}
        is_plain = not shapes and target is None
        return inner if is_plain else SweepSampler(inner, shapes, target, method == "bayes")


def read_sweep(text: str) -> Sweep:
    given = _table("the file", _parse(text), _KEYS, ["method", "metric", "parameters"])
    metric = _table("metric", given["metric"], ["name", "goal", "target"], ["name"])
    checks.label("metric.name", metric["name"])
    if "target" in metric:
        checks.finite("metric.target", metric["target"])
    goal = checks.one_of("metric.goal", metric.get("goal", "minimize"), ["minimize", "maximize"])
    keys: dict[str, Any] = {"direction": goal}
    if sampler := _SAMPLERS[checks.one_of("method", given["method"], list(_SAMPLERS))]:
        keys["sampler"] = sampler
    if "name" in given:
        keys["name"] = str(given["name"])
    if "run_cap" in given:
        keys["trials"] = checks.whole("run_cap", given["run_cap"], minimum=1)
    if "early_terminate" in given:
        keys["scheduler"] = _scheduler(given["early_terminate"])
    sweep = Sweep(given, keys | _our_keys(given.get(_OURS, {})), {}, {}, {})
    for path, entry in _parameters(given["parameters"], ()):
        _add_parameter(sweep, path, entry)
    return sweep


def _our_keys(given: object) -> dict[str, Any]:
    if not isinstance(keys := given, dict):
        raise checks.refuse(_OURS, "a mapping, such as {scheduler: auto, horizon: 20}", given)
    if "auto" in str(keys.get("scheduler")).lower() and "horizon" not in keys:
        raise InvalidArgumentError(
            f"Auto needs {_OURS}.horizon: how often a whole run logs the metric."
        )
    for key in keys.keys() & _TAKEN:
        raise InvalidArgumentError(f"{_OURS}.{key} is given by the sweep's own keys. Remove it.")
    return {str(key): value for key, value in keys.items()}


def _scheduler(given: object) -> dict[str, Any]:
    known = ["type", "min_iter", "max_iter", "s", "eta", "strict"]
    rule = _table("early_terminate", given, known, ["type"])
    checks.one_of("early_terminate.type", rule["type"], ["hyperband"])
    eta = checks.whole("early_terminate.eta", rule.get("eta", 3), minimum=2)
    if {"max_iter", "s"} <= rule.keys():
        last = checks.whole("early_terminate.max_iter", rule["max_iter"], minimum=eta)
        brackets = range(1, min(checks.whole("early_terminate.s", rule["s"], minimum=1), 64) + 1)
        first = min(last // eta**k for k in brackets if last >= eta**k)
    elif "min_iter" in rule and "max_iter" not in rule:
        first = checks.whole("early_terminate.min_iter", rule["min_iter"], minimum=1)
    else:
        raise InvalidArgumentError("early_terminate needs either min_iter, or max_iter and s.")
    return {"type": "asha", "min_resource": first, "reduction_factor": eta}


def _parameters(given: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if not isinstance(given, dict) or not given:
        raise checks.refuse(".".join([*path, "parameters"]), "a mapping of parameters", given)
    for name, entry in given.items():
        if isinstance(entry, dict) and entry.keys() == {"parameters"}:
            yield from _parameters(entry["parameters"], (*path, str(name)))
        else:
            yield (*path, str(name)), entry


def _add_parameter(sweep: Sweep, path: tuple[str, ...], entry: object) -> None:
    name = ".".join(path)
    try:
        if name in sweep.paths:
            raise InvalidArgumentError("it is given twice. Remove one.")
        if not isinstance(entry, dict):
            raise checks.refuse("it", "a mapping, such as {value: 3}", entry)
        distribution = Distribution.read(entry)
        space = distribution.space()
        if sweep.given["method"] == "grid" and isinstance(space, Numeric) and space.step is None:
            raise InvalidArgumentError("a grid needs values, whole numbers, or q_uniform.")
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"parameters.{name}: {error}") from None
    sweep.distributions[name], sweep.spaces[name], sweep.paths[name] = distribution, space, path


def _table(where: str, given: object, known: list[str], needed: list[str]) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise checks.refuse(where, f"a mapping, with the key {needed[0]}", given)
    reject_unknown(where, {str(key): key for key in given}, known, " forktune cannot honour it.")
    for key in needed:
        if key not in given:
            raise InvalidArgumentError(f"{where} needs the key {key!r}.")
    return given


def _parse(text: str) -> object:
    with needs_extra("wandb", "A sweep file"):
        import yaml

    class Loader(yaml.SafeLoader):  # type: ignore[misc]
        def construct_document(self, node: yaml.Node) -> Any:
            _check_nodes(node)
            return super().construct_document(node)

    # YAML 1.1 takes 1e-4 for text.
    exponent = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
    Loader.add_implicit_resolver("tag:yaml.org,2002:float", exponent, list("-+.0123456789"))
    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise InvalidArgumentError(
            " ".join(str(error).split()).replace('"<unicode string>", ', "")
        ) from None


def _check_nodes(root: Any) -> None:
    """Refuse a key that is given twice, and aliases that multiply a small file into a huge one."""
    pending = [root]
    for node in pending:
        if node.id == "mapping":
            names = [key.value for key, _ in node.value if key.id == "scalar" and key.value != "<<"]
            if len(set(names)) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise InvalidArgumentError(f"the key {twice!r} is given twice. Remove one.")
            pending += (value for _, value in node.value)
        elif node.id == "sequence":
            pending += node.value
        if len(pending) > _MOST_VALUES:
            raise InvalidArgumentError(
                f"it holds over {_MOST_VALUES:,} values, which is the limit."
            )
