"""What goes wrong on GPUs, and can be shown with a stand-in."""

import weakref
from pathlib import Path

import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import forktune as ft

from support import memory_study, run, states, succeeded


def test_views_of_one_buffer_are_saved_and_loaded_once():
    lstm = torch.nn.LSTM(32, 32, num_layers=3, bidirectional=True)
    vector_to_parameters(
        flat := parameters_to_vector(lstm.parameters()).detach(), lstm.parameters()
    )
    study = memory_study(horizon=1)
    run(study, lambda trial: trial.report(0, 1, state=lstm.state_dict()) and None, trials=1)
    loaded = study.load_state()
    assert Path(study.fetch_checkpoint(), "state.pkl").stat().st_size < 1.1 * flat.nbytes
    assert len({each.untyped_storage().data_ptr() for each in loaded.values()}) == 1
    assert torch.equal(parameters_to_vector(loaded.values()), flat)


def test_each_rank_loads_the_state_on_its_own_device(monkeypatch):
    placed = []
    stand_in = (0, lambda _: "cuda:0", lambda storage, place: placed.append(place) or storage)
    monkeypatch.setattr(torch.serialization, "_package_registry", [stand_in])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    study = memory_study(horizon=1)
    run(study, lambda trial: trial.report(0, 1, state=torch.ones(1)) and None, trials=1)
    study.load_state()
    monkeypatch.setenv("WORLD_SIZE", "2"), monkeypatch.setenv("LOCAL_RANK", "1")
    study.load_state()
    assert placed == ["cuda:0", "cuda:1"]


def test_every_trial_of_a_process_is_compiled():
    def objective(trial):
        dropout = torch.nn.Dropout(trial.suggest_float("rate", 0, 0.5))
        torch.compile(lambda x: dropout(x), backend="eager", fullgraph=True)(torch.ones(2))
        return 0

    with torch._dynamo.config.patch(recompile_limit=4):
        run(study := memory_study(), objective, trials=6)
    assert states(study) == ["complete"] * 6


def test_what_an_objective_attached_is_freed_before_the_next_trial():
    def objective(trial):
        alive = sum(each() is not None for each in models)
        models.append(weakref.ref(model := torch.nn.Linear(2, 2)))
        trial.attach(model=model, optimizer=torch.optim.Adam(model.parameters()))
        for step in trial.steps():
            trial.report(alive, step)

    models = []
    run(study := memory_study(horizon=4, scheduler=ft.Auto()), objective, budget=16)
    assert {trial.value for trial in study.trials} == {0}


def test_a_worker_has_the_scripts_device_and_precision(launch):
    script = """
        import torch, forktune as ft

        def switches():
            torch.backends.cudnn.benchmark = True
            return [torch.ones(1).device.type, torch.backends.cuda.matmul.fp32_precision]

        torch.set_default_device("meta")
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        study = ft.Study("s")
        study.run(lambda t: t.set_attr("seen", switches()) or 0, trials=1, executor="process")
        print(study.best.attrs["seen"])
    """
    assert succeeded(launch(script)).strip() == "['meta', 'tf32']"
