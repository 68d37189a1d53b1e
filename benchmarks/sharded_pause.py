"""Pausing and resuming a sharded model, against torch.distributed.checkpoint alone.

    python benchmarks/sharded_pause.py

The state is a stack of linear layers under `fully_shard`, with AdamW's moments, on CPUs with gloo.
A pause is the `report` that saves. A resume is `attach` in new processes, plus the check of the
files that the worker makes before it starts them. The baseline is `dcp.save`, and `dcp.load` into
empty moments, which checks nothing. Both sync what they write, and read it from the page cache.
Seconds are the slowest rank's, and CPU seconds those of all ranks. It needs Linux.
"""

import argparse
import json
import multiprocessing
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import torch
import torch._dynamo  # An optimizer's first use would import it, inside the timing.
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import fully_shard

import forktune as ft

WIDTH, BYTES_A_WEIGHT = 2048, 12
MOMENTS = ("exp_avg", "exp_avg_sq")


def build(layers):
    with torch.device("meta"):
        model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(layers)))
    for module in (*model, model):
        fully_shard(module)
    for weight in model.to_empty(device="cpu").parameters():
        weight.detach().to_local().fill_(1 / WIDTH)
    return model, torch.optim.AdamW(model.parameters())


def total(model, optimizer):
    tensors = [
        *model.parameters(),
        *(e[name] for e in optimizer.state.values() for name in MOMENTS),
    ]
    return sum(each.detach().to_local().sum().item() for each in tensors)


@contextmanager
def measured(results, phase):
    dist.barrier()
    Path("/proc/self/clear_refs").write_text("5")  # Starts this process's peak afresh.
    seconds, cpu = time.perf_counter(), time.process_time()
    yield
    seconds, cpu = time.perf_counter() - seconds, time.process_time() - cpu
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    results[phase] = {"seconds": seconds, "cpu": cpu, "peak": peak}
    dist.barrier()


def be_rank(rank, args, port):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(args.ranks), GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=args.ranks)
    (model, optimizer), results, saved = build(args.layers), {}, Path(args.folder, "alone")
    trial = ft.current_trial() if args.side == "forktune" else None
    if args.phase == "pause":
        if trial:
            trial.attach(model=model, optimizer=optimizer)
        with measured(results, "training"):
            model(torch.ones(1, WIDTH)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        with measured(results, "pause"):
            if trial:
                trial.report(0.0, 1, unwind=False)
            else:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                dcp.save(state, checkpoint_id=saved)
    else:
        with measured(results, "resume"):
            trial.attach(model=model, optimizer=optimizer) if trial else load(
                model, optimizer, saved
            )
    results[f"total at {args.phase}"] = total(model, optimizer)
    Path(args.folder, f"{args.side}-{args.phase}-{rank}.json").write_text(json.dumps(results))


def load(model, optimizer, saved):
    for weight in model.parameters():
        moments = {name: torch.empty_like(weight, requires_grad=False) for name in MOMENTS}
        optimizer.state[weight] = {"step": torch.zeros(()), **moments}
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    dcp.load(state, checkpoint_id=saved)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])


def launch(args):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    fork = multiprocessing.get_context("fork").Process
    ranks = [fork(target=be_rank, args=(rank, args, port)) for rank in range(args.ranks)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))


def one_round(side, args):
    """Return its seconds and CPU seconds to pause and to resume, and the memory above training."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"side": side, "folder": folder, "layers": args.layers, "ranks": args.ranks}
        command = [sys.executable, __file__, *(f"--{k}={v}" for k, v in options.items())]
        check = {"seconds": 0.0, "cpu": 0.0}
        if side == "alone":
            for phase in ("pause", "resume"):
                subprocess.run([*command, f"--phase={phase}"], check=True)
        else:
            program = ft.Subprocess([*command, "{checkpoint?--phase=resume}"])
            with ft.Study("bench", storage=Path(folder, "bench.db"), horizon=2) as study:
                study.run(program, trials=1, budget=1, progress=False)
                seconds, cpu = time.perf_counter(), time.process_time()
                study.fetch_checkpoint(0)  # The same check as the worker's.
                check = {"seconds": time.perf_counter() - seconds, "cpu": time.process_time() - cpu}
                study.run(program, trials=1, progress=False)
        ranks = [
            json.loads(Path(folder, f"{side}-pause-{rank}.json").read_text())
            | json.loads(Path(folder, f"{side}-resume-{rank}.json").read_text())
            for rank in range(args.ranks)
        ]
    assert all(each["total at pause"] == each["total at resume"] for each in ranks)
    found = {}
    for kind, join in (("seconds", max), ("cpu", sum)):
        found[f"pause, {kind}"] = join(each["pause"][kind] for each in ranks)
        found[f"resume, {kind}"] = join(each["resume"][kind] for each in ranks) + check[kind]
        found[f"both, {kind}"] = found[f"pause, {kind}"] + found[f"resume, {kind}"]
    for phase in ("pause", "resume"):
        above = max(each[phase]["peak"] - each["training"]["peak"] for each in ranks)
        found[f"{phase}, peak MB above training"] = above / 1e6
    return found | {"training, peak MB": max(each["training"]["peak"] for each in ranks) / 1e6}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=20, help="of 50 MB each")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    for name in ("side", "phase", "folder"):
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        args.phase = args.phase or "pause"
        launch(args)

    size = args.layers * (WIDTH + 1) * WIDTH * BYTES_A_WEIGHT / 1e6
    print(f"{size:.0f} MB of state on {args.ranks} ranks, so a shard is {size / args.ranks:.0f} MB")
    rounds = {"forktune": [], "alone": []}
    for number in range(args.rounds):
        for side in sorted(rounds, reverse=number % 2):
            rounds[side].append(one_round(side, args))
    print(f"{'Medians':34}{'forktune':>9}{'alone':>9}   ratio (range)")
    for name in rounds["alone"][0]:
        ours, theirs = ([each[name] for each in rounds[side]] for side in rounds)
        line = f"{name:34}{statistics.median(ours):9.2f}{statistics.median(theirs):9.2f}"
        if "MB" not in name:
            ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
            line += f"   {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line)


if __name__ == "__main__":
    main()
