"""The Ray executor. test_everywhere.py runs searches on it."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

import forktune as ft

from services import HOST, closed_port, ray_environment, ray_node
from support import (
    alive,
    climb,
    growing_limits,
    memory_study,
    random_study,
    states,
    succeeded,
    wait_until,
)


def run(study, objective, **options):
    return study.run(objective, executor="ray", progress=False, **options)


def whereabouts(trial):
    import ray

    context = ray.get_runtime_context()
    trial.set_attr("actor", context.get_actor_id())
    trial.set_attr("resources", context.get_assigned_resources())
    trial.set_attr("gpus", os.environ.get("CUDA_VISIBLE_DEVICES"))
    Path(f"{os.getpid()}.pid").touch()
    wait_until(lambda: len(list(Path().glob("*.pid"))) == 2)
    return 1.0


def test_actors_are_reused_hold_their_resources_and_are_gone_afterwards(ray_cluster):
    study = memory_study()
    run(study, whereabouts, trials=10, workers=2, cpus_per_trial=2, gpus_per_trial=1)
    attrs = [trial.attrs for trial in study.trials]
    assert len({each["actor"] for each in attrs}) == 2
    assert {each["gpus"] for each in attrs} == {"0", "1"}
    assert all(each["resources"] == {"CPU": 2, "GPU": 1} for each in attrs)
    wait_until(lambda: not any(alive(int(file.stem)) for file in Path().glob("*.pid")))


def test_workers_that_the_cluster_has_no_room_for_hold_up_nothing(ray_cluster):
    study = memory_study(horizon=2)
    assert run(study, climb, trials=3, workers=3, gpus_per_trial=2).states == {"complete": 3}
    with pytest.warns(ft.ForktuneWarning, match="No node.*has 1 CPU and 3 GPU"):
        assert run(study, climb, trials=4, gpus_per_trial=3, timeout=0.5).stopped_by == "timeout"


def counting(trial):
    trained = trial.load_state(init=int)
    for step in trial.steps():
        trained += 1
        trial.report(trained, step, state=trained)
        if step == 1 and not Path("at one").exists():
            Path("at one").write_text(str(os.getpid()))
            time.sleep(600)


def test_a_lost_actor_is_retried_from_its_checkpoint(ray_cluster):
    def dying(trial):
        if not trial.checkpoint:
            trial.report(1, 1, state=1)
            os.kill(os.getpid(), signal.SIGKILL)
        counting(trial)

    study = memory_study(horizon=3)
    summary = run(study, dying, trials=1)
    assert (summary.best.reports, summary.steps) == ({1: 1, 2: 2, 3: 3}, 3)
    assert "Its worker was lost by Ray" in study.explain()


def test_a_lost_node_is_retried_on_another_through_the_bucket(ray_cluster, bucket):
    def lose_the_node(event):
        if event.kind == "reported" and event.step == 1:
            nodes.append(ray_cluster.add_node(**ray_node(num_cpus=8)))
            ray_cluster.remove_node(nodes.pop(0), allow_graceful=False)

    nodes = [ray_cluster.add_node(**ray_node(num_cpus=8))]
    study = random_study(horizon=3, checkpoints=bucket)
    summary = run(study, counting, trials=1, cpus_per_trial=8, listeners=[lose_the_node])
    ray_cluster.remove_node(nodes.pop())
    assert (summary.best.reports, summary.steps, study.load_state()) == ({1: 1, 2: 2, 3: 3}, 3, 3)
    assert "Resumed at step 1" in study.explain()


def test_a_node_that_lacks_the_checkpoint_folder_stops_the_run_and_fails_no_trial(ray_cluster):
    def elsewhere(trial):
        Path("forktune.db.checkpoints").rename("unmounted")
        climb(trial)

    study = random_study(horizon=2)
    with pytest.raises(ft.StorageError, match="they all mount, or a URL"):
        run(study, elsewhere, trials=1)
    assert states(study) == ["waiting"]


def test_failures_time_limits_and_programs_work_as_on_processes(ray_cluster):
    def objective(trial):
        return [lambda: 1 / 0, lambda: time.sleep(600), lambda: program(trial)][trial.number]()

    program = ft.Subprocess(["echo", 'forktune: {"value": 7}'])
    for limit in growing_limits(3):
        study = memory_study()
        with suppress(ft.RunFailedError):
            run(study, objective, trials=3, trial_timeout=limit)
        if sum("timed out" in (trial.reason or "") for trial in study.trials) <= 1:
            break
    raised, late, complete = study.trials
    assert ("ZeroDivisionError" in raised.reason, "timed out" in late.reason) == (True, True)
    assert complete.value == 7


def test_a_driver_joins_ray_address_and_saves_on_sigterm(ray_cluster, launch):
    source = """
        import os, time
        import forktune as ft

        def train(trial):
            for step in trial.steps():
                open(f"{os.getpid()}.pid", "w").close() if step == 3 else time.sleep(0.01)
                trial.report(step, step, state=step)

        ft.Study("s", horizon=10**6).run(train, trials=1, executor="ray")
    """
    driver = launch(source, env=os.environ | {"RAY_ADDRESS": ray_cluster.address})
    [pid] = wait_until(lambda: list(Path().glob("*.pid")))
    driver.terminate()
    assert driver.wait() == 143
    study = ft.load("s")
    assert (states(study), study.load_state()) == (["waiting"], study.best.value)
    wait_until(lambda: not alive(int(pid.stem)))


@pytest.mark.parametrize(
    ("address", "cause"),
    [("", "Call ray.init() first"), ("local", "Call ray.init()"), ("{}:{}", "Connection refused")],
)
def test_without_a_cluster_none_is_started(launch, address, cause):
    source = """
        import forktune as ft

        try:
            ft.Study("s").run(print, trials=1, executor="ray")
        except ft.ForktuneError as error:
            print(error)
    """
    environment = ray_environment() | {"RAY_ADDRESS": address.format(HOST, closed_port())}
    assert cause in succeeded(launch(source, env=os.environ | environment))
