"""Exporting a sharded `Trainer`'s state as the folder that an unsharded one writes."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from forktune.attaching import shards
from forktune.attaching.parts import Notes, Part


class Pretrained(Part):
    @staticmethod
    def export(state: Any, notes: Notes, stem: Path) -> None:
        folder, (file, names) = stem.parent, notes["pretrained"]
        weights = shards.whole({name: state["model"][own] for name, own in names.items()}, folder)
        weights = {name: each.contiguous() for name, each in weights.items()}
        save_file(weights, folder / file, metadata={"format": "pt"})
        del weights
        torch.save(shards.whole(state["optimizer"], folder), folder / "optimizer.pt")
