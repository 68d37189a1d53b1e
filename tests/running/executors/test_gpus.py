"""Pinning only sets a variable, so these need no GPU."""

import os
import time
from pathlib import Path

import pytest

import forktune as ft

from support import memory_study, run


def seen_together(count, **options):
    """What `count` trials that all overlap saw."""

    def objective(trial):
        trial.set_attr("gpus", os.environ.get("CUDA_VISIBLE_DEVICES"))
        Path(f"{trial.number}.started").touch()
        while len(list(Path().glob("*.started"))) < count:
            time.sleep(0.01)
        return 0

    study = memory_study()
    run(study, objective, trials=count, **options)
    return sorted((trial.attrs["gpus"] for trial in study.trials), key=str)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("visible", "each", "expected"),
    [
        ("4,5", 1, ["4", "5"]),
        ("GPU-8932f937, MIG-1a2b", 1, ["GPU-8932f937", "MIG-1a2b"]),
        ("3,1,2,0,7", 2, ["2,0", "3,1"]),
        ("4,5", 0.5, ["4", "4", "5", "5"]),
        ("4,5", 0.25, ["4", "5"]),
        ("4,5", None, ["4,5", "4,5"]),
        ("4,5", 1, ["4"]),
    ],
)
def test_overlapping_trials_get_their_own_share(monkeypatch, visible, each, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert seen_together(len(expected), workers=len(expected), gpus_per_trial=each) == expected
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


def test_without_pinning_an_unset_variable_stays_unset(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert seen_together(2, workers=2) == [None, None]


def test_workers_beyond_the_gpus_do_not_start_and_a_replacement_takes_the_free_one(monkeypatch):
    def objective(trial):
        lock = Path(os.environ["CUDA_VISIBLE_DEVICES"])
        lock.touch(exist_ok=False)
        time.sleep(0.1)
        lock.unlink()
        if trial.number == 1 and not Path("died").exists():
            Path("died").touch()
            os._exit(1)
        return 0

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    with pytest.warns(ft.ForktuneWarning, match="not all 4 workers start"):
        summary = run(memory_study(), objective, trials=16, workers=4, gpus_per_trial=1)
    assert summary.states == {"complete": 16}


def test_with_no_variable_the_devices_are_those_that_nvidia_smi_lists(monkeypatch, tmp_path):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho GPU-aa; echo GPU-bb\n")
    program.chmod(0o755)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert seen_together(2, workers=2, gpus_per_trial=1) == ["GPU-aa", "GPU-bb"]
    program.unlink()
    with pytest.raises(ft.InvalidArgumentError, match="nvidia-smi lists 0 GPU"):
        seen_together(1, gpus_per_trial=1)


@pytest.mark.parametrize(
    ("visible", "options", "fix"),
    [
        ("4,5", {"gpus_per_trial": 3}, "gives 2 GPU.*Lower gpus_per_trial"),
        ("", {"gpus_per_trial": 0.5}, "gives 0 GPU"),
        ("0,-1,1", {"gpus_per_trial": 2}, "gives 1 GPU"),
        ("4,5", {"gpus_per_trial": 1.5}, "whole number, or a fraction"),
        ("4,5", {"gpus_per_trial": -1}, "at least 0"),
        ("4,5", {"gpus_per_trial": 1, "executor": "inline"}, "executor='process'"),
    ],
)
def test_what_cannot_be_pinned_is_refused_at_once(monkeypatch, visible, options, fix):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    study = memory_study()
    with pytest.raises(ft.InvalidArgumentError, match=fix):
        run(study, lambda trial: 0, trials=1, **options)
    assert study.trials == []


@pytest.mark.slow
@pytest.mark.parametrize(("variable", "share"), [("HIP", 4), ("ROCR", 0)])
def test_on_amds_gpus_the_variable_that_decides_is_pinned(monkeypatch, variable, share):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv(f"{variable}_VISIBLE_DEVICES", "4,5")
    study = memory_study()
    run(study, lambda _: int(os.environ["HIP_VISIBLE_DEVICES"]), trials=1, gpus_per_trial=1)
    assert study.best.value == share
