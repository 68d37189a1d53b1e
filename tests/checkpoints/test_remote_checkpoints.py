import os
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import forktune as ft

from services import PASSWORD, Relay, closed_port, s3_environment
from support import (
    children,
    climb,
    memory_study,
    random_study,
    run,
    story,
    succeeded,
    wait_until,
)

PBT = {"horizon": 6, "direction": "minimize", "scheduler": ft.Pbt(2, sync=True)}


@pytest.fixture(autouse=True)
def scratch(monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").resolve()))
    monkeypatch.setattr(tempfile, "tempdir", os.environ["TMPDIR"])


def local_files():
    return [path for path in Path("scratch").rglob("*") if path.is_file()]


def stored(s3, bucket):
    return [f"s3://{key}" for key in s3.find(bucket) if key.endswith(".zip")]


def test_state_goes_through_the_bucket_and_only_what_is_needed_stays(s3, bucket, executor):
    study, local = random_study(checkpoints=f"{bucket}/a b/", **PBT), memory_study(**PBT)
    run(study, climb, trials=5, executor=executor)
    assert local_files() == []
    run(local, climb, trials=5)
    assert (story(study), study.load_state()) == (story(local), local.load_state())
    study.clean()
    assert sorted(stored(s3, bucket)) == sorted(trial.checkpoint for trial in study.top())


def test_a_child_on_one_machine_starts_from_a_donor_on_another(launch, postgres, bucket):
    source = """
        import sys
        from pathlib import Path
        import forktune as ft

        def train(trial):
            trial.suggest_float("lr", 0.1, 1)
            if trial.checkpoint:
                assert Path(trial.checkpoint, "empty").is_dir()
                trial.set_attr("from", Path(trial.checkpoint, "deep/host").read_text())
            for step in trial.steps():
                with trial.checkpoint_dir() as folder:
                    (folder / "empty").mkdir(), (folder / "deep").mkdir()
                    (folder / "deep/host").write_text(f"{Path.cwd().name} {trial.number}")
                trial.report(trial.number % 5, step, state=step)

        study = ft.Study("s", storage=sys.argv[1], checkpoints=sys.argv[2], horizon=2,
                         scheduler=ft.Pbt(1, sync=True))
        study.run(train, trials=5, budget=int(sys.argv[3]))
    """
    for host, budget in (("one", 5), ("two", 99)):
        Path(host).mkdir()
        environment = os.environ | {"TMPDIR": str(Path(host).resolve())}
        succeeded(launch(source, postgres, bucket, budget, cwd=host, env=environment))
        assert list(Path(host).iterdir()) == []
    study = ft.load("s", postgres)
    assert [(t.state, t.attrs) for t in children(study)] == [("complete", {"from": "one 0"})]
    assert Path(study.fetch_checkpoint(), "deep/host").read_text() == f"two {study.best.number}"


def test_a_programs_checkpoints_go_through_the_bucket(s3, bucket):
    # It names each by the prefix of its files, as TensorFlow does.
    source = """
        import json, os, pathlib
        start, folder = os.environ.get("FORKTUNE_CHECKPOINT"), os.environ["FORKTUNE_CHECKPOINT_DIR"]
        w = int(pathlib.Path(start + ".data").read_text()) if start else 0
        for step in range(int(os.environ["FORKTUNE_START_STEP"]) + 1, 5):
            w += 1
            pathlib.Path(folder, f"at[{step}].data").write_text(str(w))
            line = {"step": step, "value": w, "checkpoint": f"{folder}/at[{step}]", "wait": True}
            print("forktune:", json.dumps(line))
            if input() == "stop":
                break
    """
    Path("train.py").write_text(textwrap.dedent(source))
    study, program = (
        ft.Study("s", checkpoints=bucket, horizon=4),
        ft.Subprocess([sys.executable, "train.py"]),
    )
    run(study, program, trials=1, budget=2)
    summary = run(study, program, trials=1)
    assert (summary.steps, summary.best.value) == (4, 4)
    assert (stored(s3, bucket), local_files()) == ([study.best.checkpoint], [])


def test_a_half_written_checkpoint_is_never_visible(launch, s3, bucket):
    """The driver is killed in the middle of an upload, once the server has some of its parts."""
    source = """
        import os, sys
        import s3fs
        import forktune as ft

        call = s3fs.S3FileSystem._call_s3

        async def dying(self, method, *arguments, **options):
            if method == "complete_multipart_upload":
                os._exit(9)
            return await call(self, method, *arguments, **options)

        s3fs.S3FileSystem._call_s3 = dying
        trial = ft.Study("s", checkpoints=sys.argv[1], horizon=2).ask(lease=0.01)
        trial.report(1, 1, state="small")
        trial.report(2, 2, state=bytes(101 * 2**20))
    """
    assert launch(source, bucket).wait() == 9
    study = ft.load("s")
    assert (study.trials[0].reports, stored(s3, bucket)) == ({1: 1}, [study.trials[0].checkpoint])
    retry = study.ask()
    assert (retry.number, retry.start_step, retry.load_state()) == (0, 1, "small")


def test_a_server_that_is_down_for_a_while_only_delays(launch, bucket):
    source = """
        import os, sys, threading
        import forktune as ft

        def train(trial):
            for step in trial.steps():
                if step == 2:
                    print(flush=True), input()
                trial.report(step, step, state=step)

        study = ft.Study("s", checkpoints=sys.argv[1], horizon=2)
        study.run(train, trials=1)
        assert study.load_state() == 2
    """
    with Relay(port := int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])) as relay:
        # With its client's own retries off, so that forktune's are what is tested.
        environment = os.environ | s3_environment(relay.port) | {"AWS_MAX_ATTEMPTS": "1"}
        driver = launch(source, bucket, env=environment, stdin=-1)
        driver.stdout.readline()
        relay.target = closed_port()
        relay.cut_all()
        print(file=driver.stdin, flush=True)
        wait_until(lambda: relay.refused > 6)
        relay.target = port
        succeeded(driver)


@pytest.mark.parametrize("fault", ["is damaged", "missing from"])
def test_a_trial_whose_checkpoint_is_deleted_or_damaged_trains_again(s3, bucket, fault):
    study = ft.Study("s", checkpoints=bucket, horizon=4)
    run(study, climb, trials=1, budget=2)
    path = study.best.checkpoint
    s3.pipe_file(path, s3.cat_file(path)[:-30]) if fault == "is damaged" else s3.rm_file(path)
    with pytest.warns(ft.ForktuneWarning, match=fault):
        assert run(study, climb, trials=1).states == {"complete": 1}
    assert study.best.value == pytest.approx(4 * study.best.params["lr"])


def test_a_machine_that_sees_another_bucket_stops_and_discards_nothing(s3, bucket):
    study = ft.Study("s", checkpoints=f"{bucket}/here", horizon=4)
    run(study, climb, trials=1, budget=2)
    contents = s3.cat(s3.find(bucket))
    s3.rm(list(contents))
    with pytest.raises(ft.StorageError, match="endpoint and credentials"):
        run(study, climb, trials=1)
    s3.pipe(contents)
    assert run(study, climb, trials=1).steps == 4


def test_any_file_system_of_fsspec_serves():
    study = ft.Study("s", checkpoints=Path("far/away").resolve().as_uri(), horizon=2)
    assert run(study, climb, trials=2).best.value == study.load_state()
    assert len(list(Path("far/away").glob("*/*.zip"))) == 2


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://no-such-bucket/x", "bucket does not exist"),
        ("nonsense://bucket", "Protocol not known"),
        (f"s3://tester:{PASSWORD}@bucket/x", "Credentials go in the environment"),
    ],
)
def test_a_place_that_cannot_be_used_is_refused_and_makes_no_study(s3, url, cause):
    with pytest.raises(ft.ForktuneError, match=cause) as caught:
        ft.Study("s", checkpoints=url)
    assert PASSWORD not in str(caught.value)
    assert not Path("forktune.db").exists()


def test_a_server_that_cannot_be_reached_is_named(launch):
    source = "import forktune as ft; ft.Study('s', checkpoints='s3://bucket')"
    environment = os.environ | s3_environment(port := closed_port())
    error = launch(source, env=environment).communicate()[1].splitlines()[-1]
    assert "StorageError: Cannot use s3://bucket" in error
    assert str(port) in error
