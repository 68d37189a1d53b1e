"""The tables of a study file that stand for objects: `{ type = "asha", reduction_factor = 4 }`."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from forktune import samplers, schedulers
from forktune.core import checks
from forktune.core.errors import InvalidArgumentError
from forktune.core.space import Bool, Categorical, Float, Int

Kinds: TypeAlias = Mapping[str, Callable[..., Any]]

SCHEDULERS: Kinds = {
    "auto": schedulers.Auto,
    "nop": schedulers.NopScheduler,
    "median": schedulers.MedianPruner,
    "asha": schedulers.AshaPruner,
    "hyperband": schedulers.HyperbandPruner,
    "dehb": schedulers.Dehb,
    "promotion_asha": schedulers.PromotionAsha,
    "pasha": schedulers.Pasha,
    "patient": schedulers.Patient,
    "wilcoxon": schedulers.WilcoxonPruner,
    "freeze_thaw": schedulers.FreezeThaw,
    "pbt": schedulers.Pbt,
    "pb2": schedulers.Pb2,
}
SAMPLERS: Kinds = {
    "tpe": samplers.TpeSampler,
    "gp": samplers.GpSampler,
    "random": samplers.RandomSampler,
    "sobol": samplers.SobolSampler,
    "grid": samplers.GridSampler,
    "auto": samplers.AutoSampler,
    "dehb": samplers.DehbSampler,
}
SPACES: Kinds = {"float": Float, "int": Int, "categorical": Categorical, "bool": Bool}
RESTARTS: Kinds = {"fresh": schedulers.Fresh, "shrink_perturb": schedulers.ShrinkPerturb}
PERTURBS: Kinds = {"perturb": schedulers.Perturb}
# The arguments that are tables themselves.
NESTED: Mapping[str, Kinds] = {"inner": SCHEDULERS, "restart": RESTARTS, "perturb": PERTURBS}
_WORDS = ("tie_break", "dispersion")


def build(where: str, table: object, kinds: Kinds) -> Any:
    """Make the object that a table describes.

    A string stands for a table with only a `type`, which is optional if there is one kind.
    """
    if not isinstance(table, str | dict):
        raise checks.refuse(where, f'a table, such as {{ type = "{next(iter(kinds))}" }}', table)
    given: dict[str, Any] = {"type": table} if isinstance(table, str) else lower_keys(where, table)
    if "type" not in given and len(kinds) > 1:
        raise InvalidArgumentError(f"{where} needs a type: one of {', '.join(kinds)}.")
    kind = kind_of(where, given.pop("type", next(iter(kinds))), kinds)
    parameters = inspect.signature(kind).parameters
    reject_unknown(where, given, list(parameters))
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in given:
            raise InvalidArgumentError(f"{where} needs the key {name!r}.")
    for name in given.keys() & _WORDS:
        given[name] = lower_words(given[name])
    for name in given.keys() & NESTED:
        given[name] = build(f"{where}.{name}", given[name], NESTED[name])
    try:
        return kind(**given)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{where}: {error}") from None


def lower_keys(where: str, table: Mapping[str, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise InvalidArgumentError(f"{where} has the key {key.lower()!r} twice. Remove one.")
        lowered[key.lower()] = value
    return lowered


def lower_words(value: object) -> object:
    if isinstance(value, list):
        return list(map(lower_words, value))
    return value.strip().lower() if isinstance(value, str) else value


def reject_unknown(
    where: str, table: Mapping[str, object], known: list[str], hint: str = ""
) -> None:
    for key in table:
        if key not in known:
            raise InvalidArgumentError(checks.unknown(f"key in {where}", key, known) + hint)


def kind_of(where: str, name: object, kinds: Kinds) -> Callable[..., Any]:
    """Look a type up by its short or Python name, in any case and with any separators."""
    wanted = _letters(checks.text(f"{where}.type", name))
    for short, kind in kinds.items():
        if wanted in (_letters(short), _letters(kind.__name__)):
            return kind
    raise InvalidArgumentError(checks.unknown(f"type of {where}", str(name), kinds))


def _letters(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()
