"""Data-parallel training on two ranks. `torchrun --standalone --nproc-per-node=2 train.py` runs it
once with the defaults, and `forktune run study.toml` tunes it."""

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
model = nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9)
trial.attach(model=model, optimizer=optimizer)

for epoch in trial.steps():
    for batch in torch.randperm(1000)[rank :: dist.get_world_size()].split(50):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs[batch]), targets[batch]).backward()
        optimizer.step()
    with torch.no_grad():
        loss = nn.functional.mse_loss(network(inputs[1000:]), targets[1000:])
    # Every rank reports. Rank 0's value counts, and all leave here if the trial stops.
    trial.report(loss.item(), epoch)

dist.destroy_process_group()
