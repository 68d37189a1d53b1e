"""Finding the part for an object, without importing a framework that the objective has not."""

import sys
from importlib import import_module

from forktune.attaching.parts import Part
from forktune.core.errors import InvalidArgumentError

# The first match wins. A Keras layer can be a PyTorch module too. Checkpoints name the parts.
_KINDS = (
    ("keras", "Layer", "keras_parts.Layer"),
    ("keras", "Optimizer", "keras_parts.Optimizer"),
    ("keras.random", "SeedGenerator", "keras_parts.Variables"),
    ("keras.metrics", "Metric", "keras_parts.Variables"),
    ("flax.nnx", "Optimizer", "flax_parts.Optimizer"),
    ("flax.nnx", "Pytree", "flax_parts.Node"),
    ("torch.nn", "Module", "torch_modules.Module"),
    ("torch.optim", "Optimizer", "torch_optimizers.Optimizer"),
    ("torch.optim.lr_scheduler", "LRScheduler", "torch_optimizers.Schedule"),
    ("torchdata.stateful_dataloader", "StatefulDataLoader", "torch_loaders.Loader"),
    ("torch", "Generator", "parts.Generator"),
    ("numpy.random", "Generator", "parts.Generator"),
    ("numpy.random", "RandomState", "parts.Generator"),
    ("numpy.random", "BitGenerator", "parts.Generator"),
    ("random", "Random", "parts.Generator"),
)


def part_for(keyword: str, target: object) -> Part:
    for module, name, kind in _KINDS:
        if _is_a(target, module, name) and not _is_a(target, "random", "SystemRandom"):
            return part_named(kind)(target)
    methods = (getattr(target, name, None) for name in ("state_dict", "load_state_dict"))
    if all(map(callable, methods)) and not isinstance(target, type):
        return part_named("parts.Stateful")(target)
    advice = (
        "Leave it out: it shuffles with the global generator, which is saved anyway. If you gave "
        "it a generator, attach that."
        if _is_a(target, "torch.utils.data", "DataLoader")
        else "It takes what has state_dict and load_state_dict, a random generator, or an object "
        "of Flax NNX or Keras 3. Pass anything else to trial.report as state=."
    )
    raise InvalidArgumentError(
        f"trial.attach cannot restore {keyword}=, which is a {type(target).__name__}. {advice}"
    )


def name_of(part: Part) -> str:
    return f"{type(part).__module__.rpartition('.')[2]}.{type(part).__name__}"


def part_named(kind: str) -> type[Part]:
    module, name = kind.split(".")
    found: type[Part] = getattr(import_module(f"{__package__}.{module}"), name)
    return found


def _is_a(target: object, module: str, name: str) -> bool:
    return isinstance(target, getattr(sys.modules.get(module), name, ()))
