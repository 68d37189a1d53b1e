"""Lightning and `Trainer`, training to the same numbers sharded or in a plain process."""

import os

import lightning
import peft
import torch
import transformers as hf
from accelerate import DistributedType, FullyShardedDataParallelPlugin
from lightning.pytorch.strategies import ModelParallelStrategy
from sharded_loop import ROWS, Network
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

from forktune.integrations.lightning import fit
from forktune.integrations.transformers import train

TOKENS = torch.randint(12, (12, 6), generator=torch.Generator().manual_seed(0))
TEXTS = [{"input_ids": row, "labels": row} for row in TOKENS]
Llama = hf.LlamaForCausalLM


class Lit(lightning.LightningModule):
    def __init__(self, lr=0.0, width=5, noise=0.0):
        super().__init__()
        self.lr, self.network, self.noise = lr, Network(width), noise

    def configure_model(self):
        if self.device_mesh:
            for each in (self.network.block, self.network):
                fully_shard(each, mesh=self.device_mesh["data_parallel"])

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.lr)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)]

    def training_step(self, rows):
        return self.network(rows + self.noise * torch.randn_like(rows))

    def validation_step(self, rows):
        self.log("loss", self.network(ROWS).float(), batch_size=1)


def with_lightning(trial, noise=0.0):
    ranks = int(os.getenv("WORLD_SIZE", "0"))
    torch.manual_seed(0)
    width = trial.suggest_int("width", 5, 10, default=5)
    model = Lit(trial.suggest_float("lr", 0.01, 0.1, default=0.03), width, noise)
    torch.manual_seed(int(os.getenv("RANK", "0")))
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks or 1,
        strategy=ModelParallelStrategy(ranks, 1) if ranks else "auto",
        **dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False),
        enable_model_summary=False,
    )
    # One batch an epoch, so that its order does not matter.
    fit(trial, trainer, model, DataLoader(ROWS, 12), DataLoader(ROWS, 12), monitor="loss")


def make_llama(folder):
    torch.manual_seed(0)
    # Sharded as they load, tied weights with uneven shards go stale, with no tuner at all.
    sizes = {"vocab_size": 12, "hidden_size": 8, "intermediate_size": 10, "num_hidden_layers": 1}
    config = hf.LlamaConfig(**sizes, num_attention_heads=2, tie_word_embeddings=True)
    Llama(config).save_pretrained(folder)


def with_trainer(trial, base, way="loaded", adapter=False, dropout=0.0):
    ranks = int(os.getenv("WORLD_SIZE", "0"))
    args = hf.TrainingArguments(
        learning_rate=trial.suggest_float("lr", 0.01, 0.1, default=0.03),
        per_device_train_batch_size=6 // (ranks or 1),
        per_device_eval_batch_size=12 // (ranks or 1),
        eval_strategy="steps",
        eval_steps=1,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
    )
    options = {"attention_dropout": dropout}
    if ranks and way == "loaded":
        options["distributed_config"] = hf.distributed.DistributedConfig(fsdp_size=ranks)
    model = Llama.from_pretrained(base, **options)
    torch.manual_seed(0)
    if adapter:
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["v_proj"]))
    trainer = hf.Trainer(model, args, train_dataset=TEXTS, eval_dataset=TEXTS)
    if ranks and way == "accelerate":
        # On CPUs Accelerate ignores fsdp=True. This is what it does with that on GPUs.
        state, trainer.is_fsdp_enabled = trainer.accelerator.state, True
        state.distributed_type = DistributedType.FSDP
        state.fsdp_plugin = FullyShardedDataParallelPlugin(
            fsdp_version=2, auto_wrap_policy="transformer_based_wrap"
        )
    train(trial, trainer)
    assert any(
        hasattr(each, "device_mesh") for each in trainer.model.state_dict().values()
    ) == bool(ranks)
