"""PyTorch's modules: also compiled, wrapped for several ranks, or with PEFT's adapters."""

import copy
import sys
from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from forktune.attaching.contents import fingerprint
from forktune.attaching.parts import Notes, Start
from forktune.attaching.settings import Misfit, require_same_shapes
from forktune.attaching.shards import found_in, is_sharded, is_under_fsdp, weights_of
from forktune.attaching.torch_tensors import TorchPart, on_cpu, shapes_in
from forktune.core.decisions import ShrinkPerturb
from forktune.core.errors import InvalidArgumentError

_COMPILED = "_orig_mod."
# Activation checkpointing puts this in a parameter's name, and takes it out of a state dict's.
_RECOMPUTED = "_checkpoint_wrapped_module."
# A larger buffer is data, and no setting.
_LARGEST_SETTING = 2**16
_SAMPLE = 64


def shrink_and_perturb(
    weights: MutableMapping[str, Any], fresh: torch.nn.Module, mode: ShrinkPerturb
) -> None:
    """Mix the parameters of a module that was just built into the saved `weights`."""
    for wrapped, parameter in fresh.named_parameters(remove_duplicate=False):
        name = wrapped.replace(_RECOMPUTED, "")
        # A frozen backbone could never learn its weights again.
        if parameter.requires_grad and name in weights:
            noise = 0 if is_lazy(parameter) else parameter.detach().to(weights[name].device)
            weights[name] = mode.shrink * weights[name] + mode.noise * noise


class Module(TorchPart):
    """Its state dict has the names that the module has when it is neither compiled nor wrapped."""

    has_weights = True

    def __init__(self, target: Any) -> None:
        while hasattr(target, "_orig_mod") or isinstance(target, _WRAPPERS):
            target = getattr(target, "_orig_mod", target)
            target = target.module if isinstance(target, _WRAPPERS) else target
        if hasattr(target, "_fsdp_wrapped_module"):
            raise InvalidArgumentError(
                "trial.attach cannot restore FullyShardedDataParallel. Shard the model with "
                "torch.distributed.fsdp.fully_shard, or save it in trial.checkpoint_dir()."
            )
        super().__init__(target)
        for module in filter(is_under_fsdp, target.modules()):
            module.reshard()  # After an evaluation, it may still hold whole weights.
        self._built = {
            "buffers": {
                name: fingerprint(buffer)
                for name, buffer in target.named_buffers()
                if not (is_lazy(buffer) or is_sharded(buffer) or buffer.numel() > _LARGEST_SETTING)
            },
            "trainable": self._trainable(),
            "draws": fingerprint(torch.get_rng_state()),
        }
        self._base = self._pretrained_base()

    def capture(self) -> Any:
        state = self.target.state_dict()
        for name in self._left_out(state):
            del state[name]
        return _renamed(on_cpu(state), _plain)

    def notes(self) -> Notes:
        return {
            "built": self._built,
            "trainable": self._trainable(),
            "base": self._base,
            "sharded": bool(self.sharded_weights),
        }

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        own = self.target.state_dict()
        self._follow_unfreezing(notes)
        # Shards that were cut otherwise give samples of other rows.
        is_split = bool(self.sharded_weights)
        if notes["sharded"] == is_split and not (is_split and start.ranks_differ):
            self._require_same_base(notes["base"])
        for name in self._left_out(own):
            del own[name]
        require_same_shapes(shapes_in(state), shapes_in(_renamed(own, _plain)))
        names = {_plain(name): name for name in own}
        state = _renamed(state, lambda name: names.get(name, name))
        if found_in([state, own]):
            from forktune.attaching import torch_shards

            state = torch_shards.load(state, own, in_place=not start.restart)
        if start.restart:
            shrink_and_perturb(state, self.target, start.restart)
        for name, tensor in own.items():
            if start.is_changed and self._is_setting(name, state[name], notes["built"]):
                state[name] = tensor
        self.target.load_state_dict(state, strict=not self._base)

    @property
    def sharded_weights(self) -> list[Any]:
        return weights_of(self.target)

    def _is_setting(self, name: str, saved: Any, donor: Notes) -> bool:
        """Return whether it is a buffer that training leaves alone, such as a temperature."""
        if name not in donor["buffers"] or fingerprint(saved) != donor["buffers"][name]:
            return False
        # Unless both trials drew the same, it may be a random projection that the weights rely on.
        return bool(saved.numel() == 1 or donor["draws"] == self._built["draws"])

    def _trainable(self) -> set[str]:
        return {name for name, each in self.target.named_parameters() if each.requires_grad}

    def _follow_unfreezing(self, notes: Notes) -> None:
        switched = notes["trainable"] ^ notes["built"]["trainable"]
        for name, parameter in self.target.named_parameters():
            if name in switched:
                parameter.requires_grad_(name in notes["trainable"])

    def _pretrained_base(self) -> dict[str, Any]:
        """Return a sample of each frozen weight under PEFT's adapters. These are not saved."""
        adapters = getattr(self.target, "peft_config", None) if "peft" in sys.modules else None
        return {
            name.replace(_RECOMPUTED, ""): _sample(parameter)
            for name, parameter in self.target.named_parameters(remove_duplicate=False)
            if adapters and not parameter.requires_grad and not {*name.split(".")} & {*adapters}
        }

    def _left_out(self, state: dict[str, Any]) -> list[str]:
        """Return the base's entries, with those under them, as of a quantised weight."""
        frozen = self._base.keys() - {name.replace(_RECOMPUTED, "") for name in self._trainable()}
        return [name for name in state if frozen & {name, name.split(".weight.")[0] + ".weight"}]

    def _require_same_base(self, saved: dict[str, Any]) -> None:
        for name in saved.keys() & self._base.keys():
            theirs, own = saved[name], self._base[name]
            if theirs.shape != own.shape or not torch.allclose(theirs, own, 0.02, 1e-6, True):
                raise Misfit(f"the adapter was trained on other frozen weights in {name}")


_WRAPPERS = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


def _plain(name: str) -> str:
    return f"{name}.".replace(_COMPILED, "")[:-1]


def _renamed(state: Any, rename: Callable[[str], str]) -> Any:
    result = copy.copy(state)
    result.clear()
    result.update({rename(name): value for name, value in state.items()})
    return result


def _sample(parameter: Any) -> torch.Tensor:
    if parameter.is_meta:  # It is offloaded.
        return torch.zeros(0, device="cpu")
    local = parameter.to_local() if is_sharded(parameter) else parameter
    sample: torch.Tensor = local.detach().reshape(-1)[-_SAMPLE:]
    return sample.to("cpu", torch.float32, copy=True)
