"""From a fork's decision to the first line of the child, beside Ray Tune with reused actors.

    python benchmarks/fork_latency.py

Each runs PBT on one cluster on this machine: four members, each with a worker of its own, a small
checkpoint at each step, and 0.2 s of sleep for a step's training. The clock starts inside the
scheduler and stops in the objective.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path
from random import Random

from peers import services, times_less

import forktune as ft

MEMBERS, STEPS, STEP_SECONDS = 4, 60, 0.2


def note(folder, name):
    now = time.time()
    with Path(folder, name).open("a") as file:
        file.write(f"{now}\n")


def moments(folder, name):
    return [float(line) for line in Path(folder, name).read_text().split()]


def with_forktune(folder, executor):
    decided = {}

    class Timed(ft.Pbt):
        def on_report(self, study, trial, step, values):
            decision = super().on_report(study, trial, step, values)
            if isinstance(decision, ft.Fork):
                decided[len(study.trials)] = time.time()
            return decision

    def train(trial):
        trial.set_attr("began", time.time())
        lr, w = trial.suggest_float("lr", 0.1, 1), trial.load_state(init=float)
        for step in trial.steps():
            time.sleep(STEP_SECONDS)
            w += lr
            trial.report(Random(w).random(), step, state=w)

    scheduler = Timed(2, bottom_fraction=0.25, top_fraction=0.25)
    plugins = {"scheduler": scheduler, "sampler": ft.RandomSampler()}
    study = ft.Study(executor, storage=f"{folder}/forktune.db", horizon=2 * STEPS, **plugins)
    study.run(train, trials=MEMBERS, workers=MEMBERS, executor=executor, progress=False)
    trials = study.trials
    return [trials[child].attrs["began"] - moment for child, moment in decided.items()]


def with_tune(folder):
    from ray import tune

    class Timed(tune.schedulers.PopulationBasedTraining):
        def _exploit(self, controller, trial, donor):
            note(folder, f"{trial.trial_id}.decided")
            super()._exploit(controller, trial, donor)

    def train(config):
        note(folder, f"{tune.get_context().get_trial_id()}.began")
        step, w = 0, 0.0
        if checkpoint := tune.get_checkpoint():
            with checkpoint.as_directory() as saved:
                step, w = map(float, Path(saved, "state").read_text().split())
        while step < STEPS:
            time.sleep(STEP_SECONDS)
            step, w = step + 1, w + config["lr"]
            with tempfile.TemporaryDirectory() as saved:
                Path(saved, "state").write_text(f"{step} {w}")
                checkpoint = tune.Checkpoint.from_directory(saved)
                tune.report({"loss": Random(w).random(), "step": step}, checkpoint=checkpoint)

    space = {"lr": tune.uniform(0.1, 1)}
    scheduler = Timed(time_attr="step", perturbation_interval=2, hyperparam_mutations=space)
    options = {"num_samples": MEMBERS, "reuse_actors": True, "scheduler": scheduler}
    tune.Tuner(
        train,
        param_space=space,
        tune_config=tune.TuneConfig(metric="loss", mode="min", **options),
        run_config=tune.RunConfig(storage_path=f"{folder}/tune", verbose=0),
    ).fit()
    return [
        min(later) - decided
        for file in Path(folder).glob("*.decided")
        for decided in moments(folder, file.name)
        if (later := [at for at in moments(folder, f"{file.stem}.began") if at > decided])
    ]


def main():
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    with tempfile.TemporaryDirectory() as folder, services.ray_cluster(num_cpus=MEMBERS):
        delays = {
            "forktune, processes": with_forktune(folder, "process"),
            "Ray Tune": with_tune(folder),
            "forktune, Ray": with_forktune(folder, "ray"),
        }
    medians = {label: statistics.median(own) for label, own in delays.items()}
    for label, median in medians.items():
        ratio = "" if label == "Ray Tune" else f": {times_less(medians['Ray Tune'], median)}"
        print(f"{label:20}{len(delays[label]):3} forks, median {median * 1e3:6.1f} ms{ratio}")


if __name__ == "__main__":
    main()
