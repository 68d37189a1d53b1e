"""Data-parallel training on two ranks. `torchrun --standalone --nproc-per-node=2 train.py` runs it
once with the defaults, and `forktune run study.toml` tunes it."""

import json

import torch
import torch.distributed as dist
from torch import nn

import forktune as ft

dist.init_process_group("gloo")
rank = dist.get_rank()

trial = ft.current_trial()
lr = trial.suggest_float("lr", 1e-3, 0.3, log=True, default=0.03)

torch.manual_seed(trial.seed)
inputs = torch.randn(1200, 8)
targets = inputs[:, :1].sin() + inputs[:, 1:2] * inputs[:, 2:3]
network = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(network.parameters(), lr, momentum=0.9)
if saved := trial.load_state():
    network.load_state_dict(saved["network"])
    optimizer.load_state_dict(saved["optimizer"])
    optimizer.param_groups[0]["lr"] = lr  # Or a fork would train at its donor's rate.
model = nn.parallel.DistributedDataParallel(network)

for epoch in trial.steps():
    order = torch.randperm(1000, generator=torch.Generator().manual_seed(epoch))
    for batch in order[rank :: dist.get_world_size()].split(50):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs[batch]), targets[batch]).backward()
        optimizer.step()
    with torch.no_grad():
        loss = nn.functional.mse_loss(network(inputs[1000:]), targets[1000:])

    # What differs between the ranks goes in the folder that they share.
    with trial.checkpoint_dir() as folder:
        (folder / f"rank-{rank}.json").write_text(
            json.dumps({"lr": optimizer.param_groups[0]["lr"]})
        )
    # Every rank reports. Rank 0's value and state count, and all leave here if the trial stops.
    state = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
    trial.report(loss.item(), epoch, state=state)

dist.destroy_process_group()
