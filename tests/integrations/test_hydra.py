"""`hydra/sweeper=forktune`, with real apps."""

import json
import re
import textwrap
from pathlib import Path

import pytest
import yaml

import forktune as ft
from forktune.hydra_sweeper.keys import KEYS
from hydra_plugins import forktune_sweeper

from support import ROOT, children, succeeded

# Each job leaves the config that it got, and where it ran.
APP = """
    import json, os
    import hydra
    from omegaconf import OmegaConf

    def extend(cfg, trial):
        trial.suggest_float("+near", trial.params["x"], trial.params["x"] + cfg.reach)

    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(cfg):
        with open(os.path.join(hydra.utils.get_original_cwd(), "jobs.jsonl"), "a") as file:
            print(json.dumps(OmegaConf.to_container(cfg) | {"cwd": os.getcwd()}), file=file)
        if cfg.get("fails"):
            raise ValueError("no such data")
        return (cfg.x, -cfg.x) if cfg.get("both") else (cfg.x - 1) ** 2

    if __name__ == "__main__":
        main()
"""
FOR_OPTUNA = """
    defaults:
      - optimizer: sgd
      - _self_
      - override hydra/sweeper: optuna
    hydra:
      sweeper:
        _target_: hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper
        sampler:
          {_target_: optuna.samplers.TPESampler, seed: 7, n_startup_trials: 4, multivariate: true}
        direction: minimize
        storage: null
        study_name: null
        n_trials: 8
        n_jobs: 2
        params:
          x: interval(-5, 5)
          lr: tag(log, interval(1e-5, 1e-1))
          width: int(tag(log, interval(8, 512)))
          depth: range(2, 4, 2)
          dropout: range(0, 0.5, 0.25)
          text: choice('a, b', '1', 'it\\'s')
          +layers: choice([8, 16], [{units:4}])
          optimizer: glob(*)
          seed: 1, 2
    x: 0
    lr: 0
    width: 0
    depth: 0
    dropout: 0
    text: ''
    seed: 0
"""
PLAIN = "{defaults: [_self_, {override hydra/sweeper: forktune}], x: 0, reach: 0.5}"


@pytest.fixture
def sweep(launch):
    def start(config, *arguments, app=APP):
        Path("conf/optimizer").mkdir(parents=True, exist_ok=True)
        Path("conf/config.yaml").write_text(textwrap.dedent(config))
        for name in ("sgd", "adam"):
            Path(f"conf/optimizer/{name}.yaml").write_text(f"name: {name}")
        return launch(app, "-m", "hydra.sweep.dir=out", "hydra.job.name=app", *arguments)

    return start


def jobs():
    return [json.loads(line) for line in Path("jobs.jsonl").read_text().splitlines()]


def results():
    return yaml.safe_load(Path("out/optimization_results.yaml").read_text())


def refusal(process):
    _, errors = process.communicate()
    assert process.returncode == 1
    return errors


def test_a_config_for_the_optuna_sweeper_runs_and_a_rerun_goes_on(sweep):
    arguments = ["hydra/sweeper=forktune", "seed=5", "hydra.job.chdir=true"]
    succeeded(sweep(FOR_OPTUNA, *arguments, "hydra.sweeper.n_trials=3", "hydra.verbose=false"))
    succeeded(sweep(FOR_OPTUNA, *arguments))
    study = ft.load(storage="forktune.db")
    assert len(study.trials) == len(jobs()) == 8
    for trial, job in zip(study.trials, jobs(), strict=True):
        wanted = trial.params | {"optimizer": {"name": trial.params["optimizer"]}, "seed": 5}
        assert job == wanted | {"cwd": str(Path("out", str(trial.number)).resolve())}
        assert type(job["width"]) is int
        assert trial.value == (job["x"] - 1) ** 2
        assert not trial.outdated
    drawn = {name: {str(job[name]) for job in jobs()} for name in jobs()[0]}
    assert (drawn["depth"], len(drawn["optimizer"]), len(drawn["layers"])) == ({"2", "4"}, 2, 2)
    assert min(job["lr"] for job in jobs()) < 1e-3
    assert results() == {
        "name": "forktune",
        "best_params": study.best.params,
        "best_value": study.best.value,
    }


def test_a_sweep_without_a_name_never_mixes_with_one_of_another_config(sweep):
    for reach in (0.1, 0.2):
        succeeded(sweep(PLAIN, "x=interval(0,1)", f"reach={reach}", "hydra.sweeper.n_trials=1"))
    assert [job["reach"] for job in jobs()] == [0.1, 0.2]


def test_a_grid_with_several_objectives(sweep):
    keys = ["direction=[minimize,minimize]", "storage=sqlite:///own.db", "study_name=both"]
    arguments = ["x=range(0,3)", "+both=true", "hydra/sweeper/sampler=grid"]
    succeeded(sweep(PLAIN, *arguments, *(f"hydra.sweeper.{key}" for key in keys)))
    assert sorted(job["x"] for job in jobs()) == [0, 1, 2]
    assert sorted(each["values"] for each in results()["solutions"]) == [[0, 0], [1, -1], [2, -2]]
    assert len(ft.load("both", "own.db").pareto_front) == 3


def test_search_space_a_custom_one_and_a_sampler_that_only_optuna_has(sweep):
    config = """
        defaults:
          [_self_, {override hydra/sweeper: forktune}, {override hydra/sweeper/sampler: nsgaii}]
        hydra:
          sweeper:
            sampler: {seed: 1, population_size: 2}
            n_trials: 3
            search_space: {x: {type: float, low: 0, high: 4, step: 0.5}}
            custom_search_space: script_0.extend
        x: 0
        reach: 0.1
    """
    succeeded(sweep(config))
    assert [0 <= job["near"] - job["x"] <= 0.1 and job["x"] % 0.5 == 0 for job in jobs()] == [
        True
    ] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y=interval(0,1)"], "Could not override 'y'"),
        (["x=1,2", "+hydra.sweeper.budgett=5"], "budgett.*budget"),
        (["x=tag(log,interval(0,1))"], "space.x: a log range needs low above 0"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_leaves_anything(sweep, arguments, message):
    errors = refusal(sweep(PLAIN, *arguments))
    assert re.search(message, errors)
    assert "Traceback" not in errors
    assert not Path("forktune.db").exists()


def test_max_failure_rate_stops_the_sweep_with_the_error(sweep):
    errors = refusal(sweep(PLAIN, "x=1,2,3", "+fails=true", "hydra.sweeper.max_failure_rate=0"))
    assert "no such data" in errors
    assert len(jobs()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["hydra.job.chdir=true", "hydra.sweeper.workers=2"])
def test_the_manuals_app_pauses_and_forks(sweep, extra):
    page = (ROOT / "docs/from-hydra.md").read_text()
    app, config = (
        re.search(rf'```\w+ title="{name}"\n(.*?)```', page, re.S)[1]
        for name in ("train.py", "conf/config.yaml")
    )
    succeeded(sweep(config, extra, app=app))
    study = ft.load(storage="forktune.db")
    assert children(study)
    assert "failed" not in {trial.state for trial in study.trials}
    assert any("resum" in study.explain(trial.number).lower() for trial in study.trials)
    assert study.load_state() == study.best.value == results()["best_value"]
    # Each job composed its config from its own trial's values, those of a fork included.
    for trial in children(study):
        if trial.reports:
            saved = yaml.safe_load(Path(f"out/{trial.number}/.hydra/config.yaml").read_text())
            assert saved["lr"] == trial.params["lr"]


def test_the_plugin_lists_every_key():
    assert {*forktune_sweeper.KEYS, "sampler"} == set(KEYS)
