import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest

import forktune as ft

from services import PATIENCE
from support import (
    alive,
    checkpoint_folders,
    children,
    climb,
    growing_limits,
    memory_study,
    run,
    states,
    wait_until,
)

PRELUDE = """
import json, os, signal, subprocess, sys, time
from pathlib import Path
env = {k[9:].lower(): v for k, v in os.environ.items() if k.startswith("FORKTUNE_")}
def say(**fields): print("forktune:", json.dumps(fields))
"""


def program(source, *arguments, space=None, **options):
    Path("program.py").write_text(PRELUDE + textwrap.dedent(source))
    return ft.Subprocess([sys.executable, "program.py", *arguments], space, **options)


def failure_of(objective):
    study = ft.Study("s")
    with pytest.raises(ft.RunFailedError):
        run(study, objective, trials=1)
    assert "Traceback" not in study.trials[0].reason
    return study.trials[0].reason


class PruneAtOne(ft.NopScheduler):
    def on_report(self, study, trial, step, values):
        return ft.Prune("Step 1 is enough.")


CLIMB = """
    lr = json.loads(env["params"])["lr"]
    w = float(Path(env["checkpoint"]).read_text()) if "checkpoint" in env else 0.0
    for step in range(int(env["start_step"]) + 1, int(env["horizon"]) + 1):
        w += lr
        saved = Path(env["checkpoint_dir"], f"step{step}")
        saved.write_text(repr(w))
        say(step=step, value=w, checkpoint=str(saved), wait=sys.argv[1] == "wait")
        if sys.argv[1] == "wait" and input() == "stop":
            break
"""


@pytest.mark.slow
@pytest.mark.parametrize("manner", ["wait", "run ahead"])
@pytest.mark.parametrize("scheduler", [ft.Pbt(2), ft.PromotionAsha(2)], ids=["forks", "pauses"])
def test_a_program_is_tuned_as_a_function_is(scheduler, manner):
    expected = memory_study(horizon=5, scheduler=scheduler)
    run(expected, climb, trials=8)
    assert set(states(expected)) != {"complete"}
    study = ft.Study("s", horizon=5, scheduler=scheduler, direction="minimize", keep_best=1)
    run(study, program(CLIMB, manner, space={"lr": ft.Float(0.1, 1.0)}), trials=8)
    assert [(t.state, t.params, t.reports) for t in study.trials] == [
        (t.state, t.params, t.reports) for t in expected.trials
    ]
    study.clean()
    kept = {Path(t.checkpoint) for t in study.trials if t.state == "paused"} | {
        Path(study.best.checkpoint)
    }
    assert {folder.resolve() for folder in checkpoint_folders()} == {path.parent for path in kept}
    assert float(Path(study.best.checkpoint).read_text()) == study.best.value
    assert not Path(study.best.checkpoint).with_name("step4").exists()


def test_a_program_gets_its_parameters_and_its_place_in_the_study(monkeypatch):
    monkeypatch.setenv("FORKTUNE_CHECKPOINT", "left over from an outer study")
    hostile = "$(touch pwned); {lr} 'é' \n*"
    source = """
        Path(f"seen {env['trial']} {env['replicate']}").write_text(json.dumps([env, sys.argv[1:]]))
        for step in range(int(env["start_step"]) + 1, 3):
            own = f"mine {env['trial']} {env['replicate']} {step}"
            say(step=step, value=int(env["trial"]), checkpoint=own)
    """
    space = {
        "text": ft.Categorical([hostile]),
        "lr": ft.Float(1, 1),
        "amp": ft.Categorical([False]),
    }
    scheduler = ft.Pbt(1, bottom_fraction=0.5, top_fraction=0.5, restart=ft.ShrinkPerturb())
    study = memory_study(horizon=2, replicates=2, scheduler=scheduler)
    run(study, program(source, "{text}", "--lr={lr}", "{amp?--amp}", space=space), trials=2)
    (root, arguments), (child, _) = (json.loads(Path(f"seen {n} 1").read_text()) for n in (0, 2))
    assert arguments == [hostile, "--lr=1.0"]
    assert json.loads(root["params"]) == {"text": hostile, "lr": 1.0, "amp": False}
    assert not {"checkpoint", "restart_mode"} & root.keys()
    assert (child["start_step"], child["horizon"], child["checkpoint"]) == ("1", "2", "mine 0 1 1")
    assert (child["restart_mode"], child["shrink"], child["noise"]) == (
        "shrink_perturb",
        "0.4",
        "0.1",
    )
    assert root["seed"] == child["seed"]
    assert root["checkpoint_dir"] != child["checkpoint_dir"]
    assert len(children(study)) == 1


def test_a_waiting_program_is_told_to_stop_and_may_tidy_up():
    source = "say(step=1, value=1, wait=True); Path(input()).touch(); say(step=2, value=0)"
    study = memory_study(scheduler=PruneAtOne())
    run(study, program(source, grace=60), trials=1)
    assert (Path("stop").exists(), study.best.reports) == (True, {1: 1})


def test_metric_reads_either_stream_and_skips_a_bar_that_is_redrawn():
    source = r"""
        print("epoch 1 acc 0.1\repoch 1 acc \x1b[1m0.5\x1b[0m\r\nforktune: unrelated")
        time.sleep(0.2)
        print("INFO epoch 2 acc nan\nepoch 3 acc 7e-1", file=sys.stderr, end="")
    """
    stepwise = program(source, metric=r"epoch (?P<step>\d+) acc (?P<value>\S+)")
    assert repr(run(memory_study(), stepwise, trials=1).best.reports) == "{1: 0.5, 2: nan, 3: 0.7}"
    last = run(memory_study(), program(source, metric=r"acc (?P<value>\S+)"), trials=1).best
    assert (last.value, last.reports) == (0.7, {})


STUBBORN = """
    for old in Path().glob("*.pids"):
        for pid in old.read_text().split():
            stat = Path(f"/proc/{pid}/stat")
            if stat.exists() and ") Z" not in stat.read_text():
                Path("overlap").touch()
    signal.signal(signal.SIGTERM, lambda *_: Path(f"{env['trial']}.terminated").touch())
    stubborn = ["sh", "-c", "trap '' TERM; echo $$ >&2; exec sleep 600"]
    kin = [
        subprocess.Popen(stubborn, stderr=subprocess.PIPE, **options)
        for options in ({}, {"start_new_session": True}, {"env": {"PATH": os.defpath}})
    ]
    pids = [os.getpid(), *(int(each.stderr.readline()) for each in kin)]
    Path("pids").write_text(" ".join(map(str, pids)))
    os.rename("pids", f"{env['trial']}.pids")
    say(step=1, value=1)
    while sys.argv[1] != "exit":
        time.sleep(600)
"""


def family():
    return [int(pid) for file in Path().glob("*.pids") for pid in file.read_text().split()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("end", "state"), [("prune", "pruned"), ("exit", "complete"), ("timeout", "failed")]
)
def test_the_whole_tree_is_gone_before_the_slot_is_reused(end, state):
    def run_two(limit):
        for pids in Path().glob("*.pids"):
            pids.unlink()
        study = memory_study(scheduler=PruneAtOne() if end == "prune" else None)
        timeout = limit if end == "timeout" else None
        with suppress(ft.RunFailedError) if timeout else nullcontext():
            run(study, program(STUBBORN, end, grace=limit / 4), trials=2, trial_timeout=timeout)
        return study

    with subprocess.Popen(["sleep", "600"]) as unrelated:
        try:
            for limit in growing_limits(2):
                study = run_two(limit)
                if len(family()) == 8 and (end == "exit" or Path("0.terminated").exists()):
                    break
        finally:
            untouched = unrelated.poll() is None
            unrelated.kill()
    assert (states(study), untouched, len(family())) == ([state] * 2, True, 8)
    assert not Path("overlap").exists()
    assert not any(map(alive, family()))
    assert Path("0.terminated").exists() == (end != "exit")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_its_driver(launch, executor, number):
    program(STUBBORN)
    driver = launch(f"""
        import sys
        import forktune as ft

        program = ft.Subprocess([sys.executable, "program.py", "stay"], grace=0.5)
        ft.Study("s").run(program, trials=1, executor={executor!r})
    """)
    pids = wait_until(family) + [child.pid for child in driver.children(recursive=True)]
    os.kill(driver.pid, number)
    wait_until(lambda: not any(map(alive, pids)))
    driver.wait()
    assert run(ft.Study("s"), lambda trial: 1.0, trials=1).states == {"complete": 1}


def test_a_missing_executable_is_named():
    assert "Cannot start 'no-such-trainer'" in failure_of(ft.Subprocess(["no-such-trainer"]))


def test_the_status_and_the_output_are_stored():
    reason = failure_of(program("print('x' * 10**5); print('boom', file=sys.stderr); sys.exit(3)"))
    assert reason.startswith("The program exited with status 3.")
    assert "stderr ends:\nboom" in reason
    assert len(reason) < 5000
    log = Path(reason.rpartition("Log: ")[2])
    assert log.is_relative_to(Path("forktune.db.logs").resolve())
    assert (log.read_text().count("x"), log.read_text().count("boom")) == (10**5, 1)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("pass", "status 0 but gave no result"),
        ("say(value=1); os.kill(os.getpid(), 11)", "SIGSEGV"),
        ("print('forktune: {value: 1}'); time.sleep(600)", "): forktune: {value: 1}"),
        ("say(stpe=1, value=1)", "Did you mean 'step'"),
        ("say(step=1)", 'needs a "value"'),
        ("say(step=1, value='good')", "must be a number, not 'good'): forktune: {"),
        ("say(step=2, value=1); say(step=1, value=1)", "goes back"),
        ("say(value=[1, 2])", "2 value(s)"),
    ],
)
def test_a_program_without_a_proper_result_fails_with_the_reason(source, cause):
    assert cause in failure_of(program(source))


@pytest.mark.slow
def test_reports_arrive_unflushed_past_floods_and_in_pieces():
    source = r"""
        import forktune as ft
        sys.stderr.write("e" * 10**7)
        sys.stdout.buffer.write(bytes(range(256)) * 1000 + b"\n")
        say(step=1, value=1)
        while not ft.load("s").trials[0].reports:
            time.sleep(0.01)
        for piece in ("\r 50%|#  |\r", 'forktune: {"st', 'ep": 2, "value": 2}\r', "\n"):
            print(piece, end="")
            time.sleep(0.05)
        print('forktune: {"step": 3, "value": 3, "metrics": {"lag": 1}}', end="")
    """
    summary = run(ft.Study("s"), program(source), trials=1, trial_timeout=PATIENCE)
    assert (summary.best.reports, summary.best.metrics, summary.steps) == (
        {1: 1, 2: 2, 3: 3},
        {3: {"lag": 1}},
        3,
    )


def test_one_file_at_two_steps_is_caught_under_pbt():
    source = "[say(step=s, value=1, checkpoint=env['checkpoint_dir']) for s in (1, 2)]"
    with pytest.raises(ft.RunFailedError, match="overwritten"):
        run(memory_study(horizon=3, scheduler=ft.Pbt(1)), program(source), trials=1)
    assert Path(run(memory_study(), program(source), trials=1).best.checkpoint).name.startswith(
        "trial-0"
    )


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (["python train.py"], {}, "list of arguments"),
        ([[]], {}, "list of arguments"),
        ([["x", "{rl}"], {"lr": ft.Bool()}], {}, "'rl'.*Did you mean 'lr'"),
        ([["x", "{lr:q}"], {"lr": ft.Float(0, 1)}], {}, "format of {lr:q}"),
        ([["x"], {"lr": (0, 1)}], {}, "space of 'lr'"),
        ([["x"]], {"metric": "("}, "regular expression"),
        ([["x"]], {"metric": r"loss (\S+)"}, "group for the value"),
        ([["x"]], {"metric": "(?P<epoch>.) (?P<value>.)"}, "'epoch'"),
        ([["x"]], {"cwd": "nowhere"}, "cwd"),
    ],
)
def test_a_bad_program_is_refused_where_it_is_declared(arguments, options, cause):
    with pytest.raises(ft.InvalidArgumentError, match=cause):
        ft.Subprocess(*arguments, **options)


def test_a_line_carries_a_cost_and_constraints():
    source = """
        x = json.loads(env["params"])["x"]
        for step in (1, 2):
            say(step=step, value=x, cost=5, constraints={"size": 0.5 - x}, wait=True)
            if input() == "stop":
                break
    """
    study = memory_study(horizon=2)
    for x in (0.25, 0.75):
        study.enqueue({"x": x})
    summary = run(study, program(source, space={"x": ft.Float(0, 1)}), max_cost=20)
    assert [(t.cost, t.constraints["size"]) for t in study.trials] == [(10, 0.25), (10, -0.25)]
    assert (summary.stopped_by, study.best.value) == ("max_cost", 0.75)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("step=1, cost=-1", "cost must be"),
        ("cost=1", 'needs a "step"'),
        ("constraints=[1]", "constraints must be a dict"),
        ("constraints={'size': float('nan')}", "Constraint 'size' must be"),
    ],
)
def test_a_bad_cost_or_constraint_fails_the_trial(fields, message):
    assert message in failure_of(program(f"say(value=1, {fields})"))
