"""A loop that trains to the same numbers on any count of ranks, sharded or in a plain process."""

import os
import runpy

import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed.checkpoint
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

ROWS = torch.randn(12, 3, dtype=torch.double, generator=torch.Generator().manual_seed(0))


class Network(nn.Module):
    """Its shards are uneven, and of the last layer some ranks have none."""

    def __init__(self, width=5):
        super().__init__()
        self.first, self.last = nn.Linear(2, width), nn.Linear(width, 1)
        self.block = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))
        self.block[2].weight = self.block[0].weight
        self.double()

    def forward(self, rows):
        predicted = self.last(self.block(self.first(rows[:, :2]).tanh()))
        return (predicted[:, 0] - rows[:, 2].sin()).square().mean()


class Average:
    """It has nothing to load into until it is first updated."""

    def __init__(self):
        self.weights = []

    def update(self, model):
        now = [each.detach().clone() for each in model.parameters()]
        self.weights = [(a + b) / 2 for a, b in zip(self.weights or now, now, strict=True)]

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights = state["weights"]


def train(trial, shape=None, split=False, digits=None, attached=True, state=False, eager=False):
    """A mesh of this `shape` holds copies of the shards, or with `split` is tensor parallel."""
    rank, ranks = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "0"))
    torch.manual_seed(0)
    model = Network(trial.suggest_int("width", 5, 10, default=5))
    if ranks:
        dist.init_process_group("gloo")
        names = ("outer", "inner") if shape else None
        mesh = init_device_mesh("cpu", tuple(shape or [ranks]), mesh_dim_names=names)
        if split:
            style = ColwiseParallel(output_layouts=Replicate())
            parallelize_module(model.first, mesh["inner"], style)
            mesh = mesh["outer"]
            rank, ranks = mesh.get_local_rank(), mesh.size()
        model.block = fully_shard(checkpoint_wrapper(model.block), mesh=mesh)
        fully_shard(model, mesh=mesh)
    lr = trial.suggest_float("lr", 0.01, 0.1, default=0.03)
    trial.suggest_float("unused", 0, 1, default=0.5)
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    schedule, average = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8), Average()
    if eager:
        average.update(model)
    others = {"optimizer": optimizer, "schedule": schedule} if attached else {}
    trial.attach(model=model, average=average, **others)
    for step in trial.steps():
        # The ranks draw one batch, and each takes its part.
        model(ROWS[torch.randint(12, (12,))][rank :: ranks or 1]).backward()
        optimizer.step(), optimizer.zero_grad(), schedule.step(), average.update(model)
        with torch.no_grad():
            loss = model(ROWS).item()
        saved = model.state_dict() if state else None
        trial.report(loss if digits is None else round(loss, digits), step, state=saved)


def script(trial):
    runpy.run_path("train.py")


class Factored(torch.optim.Optimizer):
    """Its moments are sums over rows and columns. Of the latter, each rank holds only a term."""

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            state = self.state[weight]
            for name, dim in (("rows", 1), ("columns", 0)):
                added = weight.grad.square().sum(dim, keepdim=True)
                state[name] = state[name] + added if name in state else added
            weight -= 0.1 * weight.grad / (state["rows"] + state["columns"].sqrt())


def factored(trial):
    """Each rank has seeds of its own."""
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = fully_shard(nn.Linear(3, 6, bias=False).double())
    optimizer, rank = Factored(model.parameters(), {"lr": 0.1}), dist.get_rank()
    torch.manual_seed(rank)
    own = torch.Generator().manual_seed(10 + rank)
    trial.attach(model=model, optimizer=optimizer, own=own)
    for step in trial.steps():
        (loss := model(ROWS).square().mean()).backward()
        optimizer.step(), optimizer.zero_grad()
        with open(f"draws-{dist.get_world_size()}-{rank}", "a") as file:  # noqa: PTH123
            print(torch.rand(()).item(), torch.rand((), generator=own).item(), file=file)
        trial.report(loss.item(), step)
