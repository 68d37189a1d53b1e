"""Read back by TensorBoard's own loader."""

import math

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import forktune as ft
from forktune.integrations.tensorboard import TensorBoardListener

from support import children, climb, memory_study, run


def loaded(number):
    return EventAccumulator(f"runs/trial-{number:04d}").Reload()


def curve(number, tag="value"):
    points = loaded(number).Scalars(tag)
    assert [point.step for point in points] == sorted({point.step for point in points})
    return pytest.approx({point.step: point.value for point in points}, nan_ok=True)


def watch(study, objective, **limits):
    run(study, objective, listeners=[TensorBoardListener(study, "runs")], **limits)


def breeding(**options):
    scheduler = ft.Pbt(2, sync=True, restart=options.pop("restart", None))
    settings = {"scheduler": scheduler, "sampler": ft.RandomSampler()}
    return memory_study(direction="maximize", horizon=12, **settings, **options)


@pytest.mark.parametrize("replicates", [1, 2])
@pytest.mark.parametrize("reruns", [False, True])
def test_a_childs_curve_continues_its_donors(replicates, reruns):
    study = breeding(replicates=replicates)
    for budget in range(7, 60 * replicates, 7) if reruns else ():
        watch(study, climb, trials=5, budget=budget)
    watch(study, climb, trials=5)
    assert max(len(study.lineage(trial.number)) for trial in study.trials) > 2
    for trial in study.trials:
        schedule = study.schedule(trial.number)
        steps = range(1, max(trial.reports) + 1)
        rates = {s: [params for start, params in schedule if start < s][-1]["lr"] for s in steps}
        assert curve(trial.number, "params/lr") == rates
        assert curve(trial.number) == {s: sum(rates[i] for i in steps[:s]) for s in steps}


def test_a_child_that_starts_afresh_has_only_its_own_curve():
    watch(study := breeding(restart=ft.Fresh()), climb, trials=5, max_forks=1)
    (child,) = children(study)
    assert curve(child.number) == child.reports


def test_steps_that_are_repeated_replace_their_old_values():
    attempts = []

    def objective(trial):
        attempts.append(trial)
        for step in trial.steps():
            trial.report(len(attempts), step)

    study = memory_study(horizon=5)
    listeners = [TensorBoardListener(study, "runs")]
    run(study, objective, budget=3, listeners=listeners)
    run(study, objective, trials=1, listeners=listeners)
    assert curve(0) == dict.fromkeys(range(1, 6), 2)


def test_metrics_objectives_and_parameters_are_shown(executor):
    def objective(trial):
        trial.suggest_categorical("kind", [None])
        trial.suggest_int("depth", 3, 3)
        trial.report([math.nan, 1e300], 1, metrics={"value": 7})
        return 1, 2

    watch(memory_study(direction=["minimize"] * 2), objective, trials=1, executor=executor)
    assert (curve(0, "value/0"), curve(0, "value/1")) == ({1: math.nan}, {1: math.inf})
    assert (curve(0, "metrics/value"), curve(0, "score/1")) == ({1: 7}, {1: 2})
    (content,) = loaded(0).PluginTagToContent("hparams").values()
    shown = parse_session_start_info_plugin_data(content).hparams
    assert (shown["kind"].string_value, shown["depth"].number_value) == ("None", 3)


def test_instances_are_counted_as_they_come():
    def objective(trial):
        for instance in (7, 0, 3):
            trial.report(instance, instance)

    watch(memory_study(unit="instance"), objective, trials=1)
    assert curve(0) == {1: 7, 2: 0, 3: 3}


def test_a_url_is_refused():
    with pytest.raises(ft.InvalidArgumentError, match="not a s3:// URL"):
        TensorBoardListener(ft.Study("s", storage=":memory:"), "s3://bucket/runs")
