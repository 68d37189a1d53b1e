"""Saving and loading under `ModelParallelStrategy`, whose own checkpoints must be files.

The state has the form of any other strategy's, so each can resume what another saved.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Trainer

from forktune.attaching import shards
from forktune.integrations._lightning_io import IN_MEMORY
from forktune.integrations._reporting import Reporter, changed


def capture(trainer: Trainer) -> dict[str, Any]:
    """Return a checkpoint whose tensors are still sharded. All ranks call it at once."""
    checkpoint: dict[str, Any] = {}
    with changed(
        trainer.strategy,
        lightning_module_state_dict=trainer.lightning_module.state_dict,
        optimizer_state=lambda optimizer: optimizer.state_dict(),
        save_checkpoint=lambda made, *_, **__: checkpoint.update(made),
    ):
        trainer.save_checkpoint(IN_MEMORY, weights_only=False)
    return checkpoint


def whole(saved: dict[str, Any]) -> Any:
    from forktune.attaching import torch_shards

    return torch_shards.load(saved, None)


@contextmanager
def loading(reporter: Reporter, trainer: Trainer, saved: dict[str, Any]) -> Iterator[None]:
    """Have `fit` load this checkpoint, which it does once the model has been sharded."""
    from forktune.attaching import torch_shards

    was_sharded = shards.found_in(saved["state_dict"])

    def read(*_: object, **__: object) -> dict[str, Any]:
        own = {"state_dict": (module := trainer.lightning_module).state_dict()}
        moments = {"optimizer_states": saved["optimizer_states"]}
        rest = {key: value for key, value in saved.items() if key not in moments}
        in_place, weights = reporter.trial.restart_mode is None, shards.weights_of(module)
        return dict(torch_shards.load(rest, own, in_place=in_place, weights=weights)) | moments

    def load(checkpoint: dict[str, Any], strict: bool = True) -> None:
        trainer.lightning_module.load_state_dict(checkpoint.pop("state_dict"), strict=strict)
        differ = reporter.attempt.progress.ranks_differ
        states = checkpoint.pop("optimizer_states")
        for optimizer, state in zip(trainer.optimizers, states, strict=True):
            optimizer.load_state_dict(
                torch_shards.load_moments(
                    state, optimizer, was_sharded=was_sharded, ranks_differ=differ
                )
            )

    with changed(trainer.strategy, load_checkpoint=read, load_model_state_dict=load):
        yield
