"""Sharded models under Lightning and `Trainer`. A plain process gives the right values."""

import pickle
from functools import partial

import lightning
import peft
import pytest
import torch
import transformers as hf
import warm_ranks
from lightning.pytorch.strategies import FSDPStrategy
from sharded_frameworks import TOKENS, Lit, Llama, make_llama, with_lightning, with_trainer
from sharded_loop import ROWS

import forktune as ft
from forktune.integrations.lightning import fit
from forktune.integrations.transformers import train

from support import children, memory_study, run, states

pytestmark = pytest.mark.long
same = partial(pytest.approx, rel=1e-5)


@pytest.fixture(scope="module")
def program():
    with warm_ranks.launcher("sharded_frameworks") as program:
        yield program


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    make_llama(folder := tmp_path_factory.mktemp("llama"))
    return str(folder)


@pytest.fixture(params=["lightning", "loaded", "accelerate"])
def on(request, program, base):
    """Makes the objective for so many ranks. With none, it trains unsharded in this process."""

    def objective(ranks, chance=0.0):
        function, options = with_trainer, {"base": base, "way": request.param, "dropout": chance}
        if request.param == "lightning":
            function, options = with_lightning, {"noise": chance}
        return program(function, ranks, **options) if ranks else partial(function, **options)

    return objective


def trained(*stretches, horizon=3):
    """Train one trial for a step with each objective, and to the end with the last."""
    study = memory_study(horizon=horizon)
    for step, objective in enumerate(stretches, 1):
        run(study, objective, trials=1, budget=step if step < len(stretches) else horizon)
    assert states(study) == ["complete"], study.trials[0].reason
    return study


def test_a_pause_changes_nothing(on):
    assert trained(on(2, 0.1), on(2, 0.1)).best.reports == trained(on(2, 0.1)).best.reports


def test_a_trial_resumes_on_other_ranks_or_unsharded(on):
    assert trained(on(2), on(3), on(0)).best.reports == same(trained(on(0)).best.reports)


@pytest.mark.parametrize(
    ("on", "restart"),
    [("lightning", ft.ShrinkPerturb(0.5, 0.25)), ("accelerate", None)],
    indirect=["on"],
)
def test_children_train_at_their_own_values_and_the_rehearsal_passes(on, restart):
    def population(objective):
        study = memory_study(horizon=4, scheduler=ft.Pbt(2, sync=True, restart=restart))
        run(study, objective, trials=5)
        return study

    study, plain = population(on(2)), population(on(0))
    assert children(study)
    for trial, expected in zip(study.trials, plain.trials, strict=True):
        assert (trial.params, trial.reports) == (expected.params, same(expected.reports))
    told = "\n".join(study.explain(trial.number) for trial in study.trials)
    assert "the same next report" in told


def test_lightning_shards_a_plain_checkpoint_and_hands_back_a_plain_one(program):
    study = trained(with_lightning, program(with_lightning, 2))
    assert study.best.reports == same(trained(with_lightning).best.reports)
    (file,) = (study.save("winner") / "checkpoint").iterdir()
    for checkpoint in (study.load_state(), pickle.loads(file.read_bytes())):
        (model := Lit()).load_state_dict(checkpoint["state_dict"])
        assert model.network(ROWS).item() == same(study.best.value)


@pytest.mark.parametrize(("way", "adapter"), [("loaded", False), ("accelerate", True)])
def test_from_pretrained_reads_the_saved_winner(program, base, way, adapter):
    objective = program(with_trainer, 2, base=base, way=way, adapter=adapter)
    unsharded = partial(with_trainer, base=base, adapter=adapter)
    study = trained(objective, objective) if adapter else trained(objective)
    assert study.best.reports == same(trained(unsharded).best.reports)
    saved = study.save("winner") / "checkpoint"
    if adapter:
        model = peft.PeftModel.from_pretrained(Llama.from_pretrained(base), saved)
        assert all("lora" in name for name in study.load_state()["model"])
    else:
        model = Llama.from_pretrained(saved)
        torch.testing.assert_close(study.load_state()["model"], model.state_dict())
    assert model(TOKENS, labels=TOKENS).loss.item() == same(study.best.value)


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("is_deepspeed_enabled", "DeepSpeed"),
        ("is_fsdp_xla_enabled", "XLA"),
        ("is_fsdp_enabled", "FSDP1"),
    ],
)
def test_the_trainers_other_ways_to_shard_are_refused_by_name(base, flag, name):
    args = hf.TrainingArguments(eval_strategy="epoch", use_cpu=True)
    trainer = hf.Trainer(Llama.from_pretrained(base), args, eval_dataset=[])
    setattr(trainer, flag, True)  # None of them starts on this machine.
    with pytest.raises(ValueError, match=name):
        train(memory_study(horizon=1).ask(), trainer)


def test_lightning_is_refused_fewer_ranks_than_it_asks_for(monkeypatch):
    job = {"NTASKS": "1", "JOB_NAME": "job", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", logger=False)
    with pytest.raises(ValueError, match="asks for 2 devices, and would train on 1"):
        fit(memory_study(horizon=1).ask(), trainer, Lit(), monitor="loss")


def test_the_first_fsdp_is_refused_with_the_way_that_works():
    class OnCpu(FSDPStrategy):
        """Lightning itself refuses its base class on a CPU."""

    trial = memory_study(horizon=1).ask()
    with pytest.raises(ValueError, match="ModelParallelStrategy"):
        fit(trial, lightning.Trainer(strategy=OnCpu(), logger=False), Lit(), monitor="loss")
