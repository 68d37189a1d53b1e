"""What is particular to PyTorch under `trial.attach`. The conformance test has the rest."""

import sys
from pathlib import Path

import pytest
import schedulefree
import torch
from torch import nn
from torch.optim import lr_scheduler as schedules
from torch.optim import swa_utils
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import forktune as ft
from forktune.trial import attempt_of

from services import HOST, closed_port
from support import children, memory_study, run, states

ROWS = torch.randn(24, 3, generator=torch.Generator().manual_seed(0))


def loss_of(model, rows=ROWS):
    return (model(rows[:, :2])[:, 0] - rows[:, 2].sin()).square().mean()


def network(width=4):
    return nn.Sequential(nn.Linear(2, width), nn.Dropout(0.2), nn.Tanh(), nn.Linear(width, 1))


def update(model, optimizer, rows=ROWS):
    optimizer.zero_grad()
    loss_of(model, rows).backward()
    optimizer.step()


def trained(objective, budgets, params=None, horizon=4):
    (study := memory_study(horizon=horizon)).enqueue(params or {})
    for budget in budgets:
        run(study, objective, trials=1, budget=budget)
    assert states(study) == ["complete"], study.trials[0].reason
    return study


def forked(objective, params, changes, at=2, horizon=4):
    (study := memory_study(horizon=horizon)).enqueue(params)
    run(study, objective, trials=1, budget=at)
    study.fork(0, changes)
    study.stop(0)
    run(study, objective, trials=1)
    return study


def require_pauses_to_change_nothing(objective):
    assert trained(objective, [1, 2, 3, 4]).best.reports == trained(objective, [4]).best.reports


# In most, the number that a fork changes also shapes the schedule.
SCHEDULES = {
    "LambdaLR": lambda lr: [lambda n: 1 / (1 + lr * n)],
    "MultiplicativeLR": lambda lr: [lambda n: 1 - lr],
    "StepLR": lambda lr: [2, lr],
    "MultiStepLR": lambda lr: [[round(10 * lr), 6], 0.5],
    "ConstantLR": lambda lr: [lr, 5],
    "LinearLR": lambda lr: [lr, 1, 6],
    "ExponentialLR": lambda lr: [1 - lr],
    "PolynomialLR": lambda lr: [9, 1 + lr],
    "CosineAnnealingLR": lambda lr: [8, lr / 99],
    "CosineAnnealingWarmRestarts": lambda lr: [round(10 * lr), 2],
    "CyclicLR": lambda lr: [lr / 9, lr, 3, None, "exp_range", 1 - lr],
    "OneCycleLR": lambda lr: [lr, 9],
    "ReduceLROnPlateau": lambda lr: ["min", 0.5, 1],
    "SequentialLR": None,
    "ChainedScheduler": None,
    "SWALR": None,
    "warm-up and plateau": None,
}


def build_schedules(name, optimizer, lr):
    if SCHEDULES[name]:
        return [getattr(schedules, name)(optimizer, *SCHEDULES[name](lr))]
    if name == "SWALR":
        return [swa_utils.SWALR(optimizer, lr / 2, 6)]
    if name == "warm-up and plateau":
        warm_up = schedules.LinearLR(optimizer, 0.1, 1, 6)
        return [warm_up, schedules.ReduceLROnPlateau(optimizer, "min", 0.5, 1)]
    members = [schedules.LinearLR(optimizer, lr, 1, 2), schedules.CosineAnnealingLR(optimizer, 6)]
    if name == "SequentialLR":
        return [schedules.SequentialLR(optimizer, members, [2])]
    return [schedules.ChainedScheduler(members)]


def test_every_scheduler_of_pytorchs_is_covered():
    assert {*schedules.__all__} - {"LRScheduler"} <= SCHEDULES.keys()


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_child_and_a_resumed_trial_step_as_their_own_schedule_does(name):
    def objective(trial):
        lr, model = trial.suggest_float("lr", 0.1, 0.5), network()
        groups = [
            {"params": model[0].parameters(), "lr": lr / 2},
            {"params": model[3].parameters()},
        ]
        optimizer = torch.optim.AdamW(groups, lr, weight_decay=lr / 3)
        own = build_schedules(name, optimizer, lr)
        trial.attach(optimizer=optimizer, **{f"schedule{n}": each for n, each in enumerate(own)})
        for step in trial.steps():
            held = [(g["lr"], g["betas"][0], g["weight_decay"]) for g in optimizer.param_groups]
            used[step] = [value for group in held for value in group]
            update(model, optimizer)
            for each in own:
                each.step(*[1.0] * isinstance(each, schedules.ReduceLROnPlateau))
            assert attempt_of(trial).progress.learning_rate == used[step][0]
            trial.report(0, step)

    used = {}
    trained(objective, [8], {"lr": 0.4}, 8)
    expected, used = used, {}
    trained(objective, range(1, 9), {"lr": 0.4}, 8)
    assert used == expected
    forked(objective, {"lr": 0.2}, {"lr": 0.4}, 4, 8)
    assert [used[step] for step in range(5, 9)] == [pytest.approx(expected[n]) for n in range(5, 9)]


@pytest.mark.parametrize("size", [4, 12])
def test_a_child_with_another_batch_size_is_at_the_same_share_of_its_schedule(size):
    def objective(trial):
        batches = ROWS.split(trial.suggest_int("size", 1, 24, frozen=False))
        optimizer = torch.optim.SGD((model := network()).parameters(), 0.1)
        schedule = schedules.LinearLR(optimizer, 1, 0, trial.horizon * len(batches))
        trial.attach(model=model, optimizer=optimizer, schedule=schedule)
        used.clear()
        for epoch in trial.steps():
            for rows in batches:
                used.append(optimizer.param_groups[0]["lr"])
                update(model, optimizer, rows)
                schedule.step()
            trial.report(0, epoch)

    used, left = [], 48 // size
    forked(objective, {"size": 8}, {"size": size})
    assert used == pytest.approx([0.05 * (1 - done / left) for done in range(left)])


def test_a_scaler_an_average_tied_weights_and_a_compiled_model_go_on():
    def objective(trial):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.2), nn.Linear(2, 2), nn.BatchNorm1d(2))
        model[2].weight = model[0].weight
        average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.5))
        optimizer = torch.optim.Adam(model.parameters(), torch.tensor(0.1), foreach=False)
        scaler = torch.amp.GradScaler("cpu", 4.0, growth_interval=2)
        compiled = torch.compile(model, backend="eager")
        trial.attach(model=compiled, optimizer=optimizer, scaler=scaler, average=average)
        assert model[2].weight is model[0].weight
        for step in trial.steps():
            optimizer.zero_grad()
            scaler.scale(loss_of(compiled)).backward()
            scaler.step(optimizer)
            scaler.update()
            average.update_parameters(model)
            trial.report(loss_of(average).item() * scaler.get_scale(), step)

    require_pauses_to_change_nothing(objective)
    assert "0.weight" in trained(objective, [4]).load_state()["model"]


@pytest.mark.parametrize(("batches", "has_generator"), [(2, False), (None, False), (None, True)])
def test_a_stateful_loader_goes_on_within_an_epoch_and_between_two(batches, has_generator):
    def objective(trial):
        torch.manual_seed(0)
        own = torch.Generator().manual_seed(1) if has_generator else None
        loader = StatefulDataLoader(ROWS, 5, shuffle=True, generator=own)
        trial.attach(loader=loader)
        endless = (rows for _ in range(9) for rows in loader)
        for step in trial.steps():
            taken = [next(endless) for _ in range(batches)] if batches else list(loader)
            trial.report(taken[0][0, 0].item() + torch.rand(()).item(), step)

    require_pauses_to_change_nothing(objective)


def test_a_schedule_free_optimizer_keeps_its_count_and_takes_the_childs_rate():
    def objective(trial):
        torch.manual_seed(0)
        lr = trial.suggest_float("lr", 0.1, 0.5, default=0.1)
        optimizer = schedulefree.AdamWScheduleFree((model := network()).parameters(), lr)
        optimizer.train()
        trial.attach(model=model, optimizer=optimizer)
        for step in trial.steps():
            update(model, optimizer)
            optimizer.eval()
            trial.report(loss_of(model).item(), step)
            optimizer.train()

    require_pauses_to_change_nothing(objective)
    [group] = forked(objective, {"lr": 0.1}, {"lr": 0.3}).load_state(1)["optimizer"]["param_groups"]
    assert (group["k"], group["lr"]) == (4, 0.3)


def test_unfreezing_in_training_is_progress_and_a_constant_buffer_is_a_setting():
    def objective(trial):
        torch.manual_seed(0)
        lr, model = trial.suggest_float("lr", 0.1, 0.5, default=0.1), network()
        model.register_buffer("temperature", torch.tensor(2 * lr))
        model[0].requires_grad_(False)
        optimizer = torch.optim.Adam(model[3].parameters(), lr)
        trial.attach(model=model, optimizer=optimizer)
        for step in trial.steps():
            if step == 2:
                body = model[0].requires_grad_().parameters()
                optimizer.add_param_group({"params": body, "lr": lr / 10})
            update(model, optimizer)
            trial.report(loss_of(model).item(), step)

    require_pauses_to_change_nothing(objective)
    saved = forked(objective, {"lr": 0.1}, {"lr": 0.3}).load_state(1)
    assert [g["lr"] for g in saved["optimizer"]["param_groups"]] == pytest.approx([0.3, 0.03])
    assert saved["model"]["temperature"] == pytest.approx(0.6)


def test_of_a_peft_model_only_the_adapter_is_saved_and_another_base_is_refused():
    import peft

    def objective(trial):
        torch.manual_seed(trial.start_step * is_unseeded)
        model = peft.get_peft_model(network(), peft.LoraConfig(r=2, target_modules=["0", "3"]))
        trial.attach(
            model=model, optimizer=(optimizer := torch.optim.Adam(model.parameters(), 0.1))
        )
        for step in trial.steps():
            update(model, optimizer)
            trial.report(loss_of(model).item(), step)

    is_unseeded = False
    require_pauses_to_change_nothing(objective)
    assert ["lora_" in name for name in trained(objective, [4]).load_state()["model"]] == [True] * 4
    is_unseeded = True
    with pytest.raises(ft.RunFailedError, match="other frozen weights"):
        trained(objective, [1, 4])


def test_shrink_and_perturb_mixes_the_weights_and_drops_the_moments_but_not_the_schedule():
    def objective(trial):
        model = nn.Linear(1, 1)
        nn.init.ones_(model.weight), nn.init.ones_(model.bias).requires_grad_(False)
        optimizer = torch.optim.Adam([model.weight], trial.suggest_float("lr", 0.1, 1))
        schedule = schedules.ExponentialLR(optimizer, 0.5)
        trial.attach(model=model, optimizer=optimizer, schedule=schedule)
        held = model.weight.item(), model.bias.item(), optimizer.param_groups[0]["lr"]
        seen.setdefault(trial.number, (*held, len(optimizer.state)))
        for step in trial.steps():
            model.weight.sum().backward()
            optimizer.step(), optimizer.zero_grad(), schedule.step()
            trial.report(model.weight.item(), step)

    seen, restart = {}, ft.ShrinkPerturb(0.5, 0.25)
    study = memory_study(horizon=4, scheduler=ft.Pbt(2, sync=True, restart=restart))
    run(study, objective, trials=5)
    (child,) = children(study)
    mixed = 0.5 * study.trials[child.parent].reports[2] + 0.25
    assert seen[child.number] == pytest.approx((mixed, 1, child.params["lr"] / 4, 0))


@pytest.mark.parametrize(
    ("is_attached", "message"), [(True, "comes after trial.report"), (False, "without its optim")]
)
def test_a_schedule_that_could_not_be_restored_is_refused(is_attached, message):
    def objective(trial):
        optimizer = torch.optim.SGD((model := network()).parameters(), 0.1)
        schedule = schedules.ExponentialLR(optimizer, 0.5)
        trial.attach(schedule=schedule, **{"optimizer": optimizer} if is_attached else {})
        for step in trial.steps():
            update(model, optimizer)
            trial.report(0, step)
            schedule.step()

    with pytest.raises(ft.RunFailedError, match=message):
        trained(objective, [4])


def test_a_plain_script_is_tuned_with_forks_and_its_winner_is_replayed_and_saved(tmp_path):
    def train(trial):
        torch.manual_seed(0)
        model, loader = network(8), DataLoader(ROWS, 8, shuffle=True)
        model[1].p = trial.suggest_float("dropout", 0, 0.5)
        lr = trial.suggest_float("lr", 1e-3, 0.3, log=True)
        optimizer = torch.optim.AdamW(model.parameters(), lr)
        schedule = schedules.CosineAnnealingLR(optimizer, 16)
        trial.attach(model=model, optimizer=optimizer, schedule=schedule)
        for epoch in trial.steps():
            for rows in loader:
                update(model.train(), optimizer, rows)
            schedule.step()
            trial.report(loss_of(model.eval()).item(), epoch)

    study = ft.Study("plain", storage=":memory:", horizon=16, scheduler=ft.Auto(fork=True))
    run(study, train, budget=160)
    longest = max(children(study), key=lambda trial: len(study.schedule(trial.number)))
    assert any("Resumed" in study.explain(trial.number) for trial in study.trials)
    assert study.replay(train).value == study.best.value
    assert study.replay(train, longest.number).value == longest.value
    weights = torch.load(study.save(tmp_path / "winner") / "checkpoint/model.pt")
    (winner := network(8).eval()).load_state_dict(weights)
    assert loss_of(winner).item() == study.best.value


RANKS = """if True:
    import torch, torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    import forktune as ft

    dist.init_process_group("gloo")
    trial = ft.current_trial()
    torch.manual_seed(0)
    sharded = fully_shard(torch.nn.Linear(64, 6), mesh=init_device_mesh("cpu", (2,)))
    whole = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 256))
    torch.manual_seed(dist.get_rank())
    first, second = (torch.optim.Adam(each.parameters(), 0.1) for each in (sharded, whole))
    trial.attach(sharded=sharded, whole=whole, first=first, second=second)
    for step in trial.steps():
        rows = torch.randn(4, 64)
        (loss := sharded(rows).square().mean() + whole(rows).square().mean()).backward()
        for each in (first, second):
            each.step(), each.zero_grad()
        dist.all_reduce(loss := loss.detach())
        trial.report(loss.item(), step)
"""


@pytest.mark.long
def test_each_rank_gets_its_own_shards_and_draws_back_and_replicas_are_saved_once(
    monkeypatch, tmp_path
):
    Path("train.py").write_text(RANKS)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += [f"--master-addr={HOST}", f"--master-port={closed_port()}"]
    program = ft.Subprocess([*launcher, "train.py"])
    study = trained(program, [2, 4])
    assert study.best.reports == trained(program, [4]).best.reports
    assert study.load_state()["sharded"]["weight"].shape == (6, 64)
    names = {path.stem for path in (study.save(tmp_path / "winner") / "checkpoint").iterdir()}
    assert names == {"whole", "second", "sharded", "first"}
