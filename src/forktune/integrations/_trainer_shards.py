"""Saving and loading a `Trainer` whose model is sharded. Its own way may gather all on rank 0."""

import copy
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.trainer import SCHEDULER_NAME
from transformers.utils import ADAPTER_SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_NAME

from forktune.attaching import shards
from forktune.attaching.settings import Misfit
from forktune.attaching.torch_modules import Module
from forktune.attaching.torch_tensors import on_cpu
from forktune.integrations._reporting import Reporter

EXPORTER = "pretrained.Pretrained"


def is_sharded(trainer: Any) -> bool:
    """Whether Accelerate will shard its model, or that was sharded as it was loaded."""
    return bool(trainer.is_fsdp_enabled or shards.weights_of(trainer.model))


class ShardedState:
    """It is made once the model is sharded, and before that is loaded or trained."""

    def __init__(self, reporter: Reporter, trainer: Any) -> None:
        self._reporter, self._progress, self._trainer = reporter, reporter.attempt.progress, trainer
        self._model = Module(trainer.model)
        self._saved: dict[str, Any] = {}

    def capture(self) -> dict[str, Any]:
        weights = self._model.capture()
        self._progress.extras["model"] = self._model.notes()
        self._progress.extras["pretrained"] = _file_and_names(self._model.target, weights)
        return {"model": weights, "optimizer": on_cpu(self._trainer.optimizer.state_dict())}

    def overrides(self) -> dict[str, Any]:
        """Return the methods of the `Trainer` to replace while it writes its other files."""
        return {"save_model": self._write_config, "_save_optimizer_and_scheduler": self._write_rate}

    def load_weights(self) -> None:
        self._saved, progress = self._reporter.load_state(), self._progress
        try:
            self._model.restore(self._saved["model"], progress.extras["model"], progress.start)
        except Misfit as misfit:
            progress.refuse("the model", misfit, progress.saved_params)
        self._reporter.attempt.has_read.add("restart_mode")

    def load_optimizer(self, checkpoint: str) -> None:
        from forktune.attaching.torch_shards import load_moments

        optimizer, differ = self._trainer.optimizer, self._progress.ranks_differ
        saved, self._saved = self._saved["optimizer"], {}
        optimizer.load_state_dict(
            load_moments(saved, optimizer, was_sharded=True, ranks_differ=differ)
        )
        schedule = torch.load(Path(checkpoint, SCHEDULER_NAME), weights_only=True)
        self._trainer.lr_scheduler.load_state_dict(schedule)

    def _write_rate(self, folder: str) -> None:
        if self._trainer.args.should_save:
            torch.save(self._trainer.lr_scheduler.state_dict(), Path(folder, SCHEDULER_NAME))

    def _write_config(self, folder: str, **_: object) -> None:
        """Write what `from_pretrained` needs besides the weights."""
        trainer, model = self._trainer, self._model.target
        if not trainer.args.should_save:
            return
        if adapter := _adapter_of(model):
            model.peft_config[adapter].save_pretrained(folder)
        elif isinstance(model, PreTrainedModel):
            config = copy.deepcopy(model.config)
            config.architectures = [type(model).__name__.removeprefix("FSDP")]
            config.dtype = model.dtype
            config.save_pretrained(folder)
            if model.can_generate():
                model.generation_config.save_pretrained(folder)
        tokenizer = getattr(trainer.data_collator, "tokenizer", None)
        for each in (trainer.processing_class, tokenizer):
            if each is not None:
                each.save_pretrained(folder)
                break


def _adapter_of(model: Any) -> str | None:
    if "peft" not in sys.modules or not getattr(model, "peft_config", None):
        return None
    active = model.active_adapters
    return str((active() if callable(active) else active)[0])


def _file_and_names(model: Any, weights: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """Return the file that `from_pretrained` reads, and which weight each name in it stands for."""
    if adapter := _adapter_of(model):
        # PEFT would gather the weights themselves.
        empty = {name: torch.empty(each.shape, device="meta") for name, each in weights.items()}
        names = {id(tensor): name for name, tensor in empty.items()}
        kept = sys.modules["peft"].get_peft_model_state_dict(
            model, empty, adapter, save_embedding_layers=False
        )
        if all(id(each) in names for each in kept.values()):
            return ADAPTER_SAFE_WEIGHTS_NAME, {k: names[id(each)] for k, each in kept.items()}
    tied = getattr(model, "all_tied_weights_keys", None) or ()
    return SAFE_WEIGHTS_NAME, {name: name for name in weights if name not in tied}
