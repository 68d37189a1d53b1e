"""PyTorch's optimizers, and the schedules of their rates."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from forktune.attaching import torch_schedules
from forktune.attaching.parts import Notes, Part, Start
from forktune.attaching.settings import Misfit, require_same_shapes
from forktune.attaching.shards import is_sharded
from forktune.attaching.torch_modules import Module
from forktune.attaching.torch_tensors import TorchPart, on_cpu, shapes_in
from forktune.core.errors import InvalidArgumentError

# What schedules call their length.
_LENGTHS = ("total_steps", "T_max", "total_iters", "num_training_steps")


class Schedule(TorchPart):
    """Its optimizer's part gives it this trial's settings."""

    def meet(self, others: Mapping[str, Part]) -> None:
        if not any(isinstance(each, Optimizer) and each.drives(self) for each in others.values()):
            raise InvalidArgumentError(
                f"trial.attach got a {type(self.target).__name__} without its optimizer, which "
                "holds the rate. Attach both in one call."
            )
        self._length = _length(self.target)

    def capture(self) -> Any:
        return self.target.state_dict()

    def notes(self) -> Notes:
        return {"class": type(self.target).__name__}

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        _require_same_class(notes, self.target)
        self.target.load_state_dict(state)

    @property
    def position(self) -> Any:
        return torch_schedules.position(self.target.state_dict())

    @property
    def length(self) -> int | None:
        """The steps that it was built for, if it says."""
        return self._length


class Optimizer(TorchPart):
    def __init__(self, target: Any) -> None:
        if hasattr(target, "consolidate_state_dict"):
            raise InvalidArgumentError(
                f"trial.attach cannot restore a {type(target).__name__}. Shard the model with "
                "torch.distributed.fsdp.fully_shard, or save it in trial.checkpoint_dir()."
            )
        super().__init__(target)
        self._applied = torch_schedules.AppliedRate(target)
        self._inner = getattr(target, "optimizer", target)

    def meet(self, others: Mapping[str, Part]) -> None:
        schedules = [e for e in others.values() if isinstance(e, Schedule) and self.drives(e)]
        # The members of a sequence or chain are that one's business.
        members = [member for each in schedules for member in _members(each.target)]
        self._schedules = [each for each in schedules if each.target not in members]
        self._schedulers = [each.target for each in self._schedules]
        self._built = torch_schedules.setup_of(self.target, self._schedulers)
        self._modules = {key: e.target for key, e in others.items() if isinstance(e, Module)}

    def drives(self, schedule: Schedule) -> bool:
        return schedule.target.optimizer in (self.target, self._inner)

    def capture(self) -> Any:
        state = self.target.state_dict()
        return state | {"state": on_cpu(state["state"])}

    def notes(self) -> Notes:
        groups = self.target.param_groups
        added = groups[len(self._built["groups"]) :]
        names = {id(each): name for name, each in self._named().items()} if added else {}
        return {
            "class": type(self.target).__name__,
            "built": self._built,
            "shapes": self._shapes(),
            "added": [[names.get(id(each)) for each in group["params"]] for group in added],
            "lengths": [each.length for each in self._schedules],
            "sharded": self._is_sharded(),
        }

    def restore(self, state: Any, notes: Notes, start: Start) -> None:
        _require_same_class(notes, self.target)
        if len(notes["lengths"]) != len(self._schedules):
            raise Misfit("it was saved with another number of schedules")
        named = self._named() if notes["added"] else {}
        for names in notes["added"]:
            if not all(name in named for name in names):
                raise Misfit("it gained parameters of a model that is not attached with it")
            self.target.add_param_group({"params": [named[name] for name in names]})
        require_same_shapes(notes["shapes"], self._shapes())
        if notes["sharded"] or self._is_sharded():
            from forktune.attaching.torch_shards import load_moments

            state = load_moments(
                state, self.target, was_sharded=notes["sharded"], ranks_differ=start.ranks_differ
            )
        # Some optimizers make their moments as they are built.
        self._fresh = dict(self.target.state) if start.restart else {}
        self.target.load_state_dict(state)

    def settle(self, notes: Notes, start: Start) -> None:
        torch_schedules.keep_settings(
            self.target,
            self._schedulers,
            self._built,
            notes["built"],
            is_changed=start.is_changed,
            stretch=self._stretch(notes["lengths"], start),
        )
        if start.restart:
            torch_schedules.forget_moments(self.target, self._built)
            self.target.state.update(self._fresh)
        # A schedule-free optimizer is saved as it evaluates, with other weights in the model.
        if self._built["groups"][0].get("train_mode"):
            self.target.train()

    @property
    def settings(self) -> set[float]:
        values = (value for group in self._built["groups"] for value in group.values())
        return {value for value in values if isinstance(value, float)}

    @property
    def learning_rate(self) -> float | None:
        return self._applied.read()

    def _stretch(self, lengths: list[int | None], start: Start) -> float:
        """Return this trial's updates for each of the donor's, as with another batch size.

        That shows in a schedule which is stepped at each update, and spans the horizon.
        """
        if len(self._schedules) != 1:
            return 1.0
        done, own, theirs = self._schedules[0].position, self._schedules[0].length, lengths[0]
        if not (own and theirs and start.horizon and start.donor_horizon and done > start.step):
            return 1.0
        spans_horizon = done * start.donor_horizon == theirs * start.step
        return own * start.step / start.horizon / done if spans_horizon else 1.0

    def _is_sharded(self) -> bool:
        return any(is_sharded(e) for group in self.target.param_groups for e in group["params"])

    def _named(self) -> dict[tuple[str, str], torch.Tensor]:
        return {
            (keyword, name): parameter
            for keyword, module in self._modules.items()
            for name, parameter in module.named_parameters()
        }

    def _shapes(self) -> dict[str, Any]:
        groups = enumerate(self.target.param_groups)
        return shapes_in(
            {
                f"parameter {place} of group {index}": each
                for index, group in groups
                for place, each in enumerate(group["params"])
            }
        )


def _members(scheduler: Any) -> list[Any]:
    direct = getattr(scheduler, "_schedulers", ())
    return [*direct, *(member for each in direct for member in _members(each))]


def _length(scheduler: Any) -> int | None:
    if milestones := getattr(scheduler, "_milestones", None):
        last = _length(_members(scheduler)[len(milestones)])
        return last and milestones[-1] + last
    function = getattr(scheduler, "lr_lambdas", [None])[0]
    settings = function.keywords if isinstance(function, partial) else vars(scheduler)
    return next((settings[name] for name in _LENGTHS if name in settings), None)


def _require_same_class(notes: Notes, target: object) -> None:
    if notes["class"] != type(target).__name__:
        raise Misfit(f"it was saved as {notes['class']}, and is now {type(target).__name__}")
