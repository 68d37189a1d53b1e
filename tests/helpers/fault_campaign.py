"""Seeded faults against two drivers on one study, with every report accounted for afterwards.

    python tests/helpers/fault_campaign.py sqlite|postgres|dask FAULTS [SEED]

With dask, the study is in SQLite and the workers are on a Dask cluster. It prints its counts as
JSON. The disks that it fills are small ones in memory, mounted in a namespace of its own, which
ends with it. That needs Linux, and root or user namespaces.
"""

import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

import forktune as ft
from forktune.study.cleaning import disk_use
from forktune.study.reader import driver_of

from services import PATIENCE, Postgres, Relay, dask_cluster
from support import FIRST_REHEARSAL, execute, wait_until

FAULTS_PER_STUDY = 20

OBJECTIVE = """
import os, random, sys, time
from pathlib import Path
import forktune as ft

def objective(trial):
    lr = trial.suggest_float("lr", 0.01, 1.0, log=True)
    w = trial.load_state(init=float)
    for step in trial.steps():
        time.sleep(0 if Path("hurry").exists() else {step_seconds})
        w += lr
        # Noise, for many forks, that any slip in w changes.
        value = random.Random(round(w, 6)).random()
        decision = trial.report(value, step, state=w, unwind=False)
        with open("acknowledged", "a") as log:
            log.write(f"{{DRIVER}} {{trial.number}} {{step}} {{value!r}}\\n")
        if decision.stops:
            return
    return w
"""
DRIVER = """
os.environ["CAMPAIGN_DRIVER"] = DRIVER = str(os.getpid())
study = ft.load(sys.argv[1], sys.argv[2])
{setup}
Path(f"{{DRIVER}}.open").touch()
study.run(objective, trials={population}, executor=executor, lease={lease}, progress=False)
"""


class Campaign:
    population, horizon, interval, step_seconds, lease = 10, 120, 4, 0.03, 1.0
    # It then returns no value.
    is_a_program = False

    def __init__(self, kind, seed, stack):
        self.rng, self.counts = random.Random(seed), Counter()
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        self.disks = {name: self._mount(name, stack) for name in ("database", "checkpoints")}
        self.faults = [self.kill_a_driver, self.kill_a_worker, self.suspend_a_driver]
        self.faults += [self.fill_the_database_disk, self.fill_the_checkpoint_disk]
        self.faults += [self.steer_and_kill]
        self.server, self.storage = None, str(self.disks["database"] / "study.db")
        if kind == "postgres":
            self.server = stack.enter_context(Postgres(self.disks["database"]))
            self.relay = stack.enter_context(Relay(self.server.port))
            self.storage = self.server.url(self.relay.port)
            self.faults += [self.crash_the_server, self.cut_a_commit]
        self.dask = stack.enter_context(dask_cluster()) if kind == "dask" else None
        self.faults += [self.kill_a_dask_worker] if self.dask else []
        self.drivers, self.deck, self.done, self.kept = [], [], 0, 0
        stack.callback(self._kill_all)

    def run(self, faults):
        while self.done < faults:
            self._begin_a_study()
            goal = min(self.done + FAULTS_PER_STUDY, faults)
            while self.done < goal and self._progress():
                # Dealt from a deck, so that even a short campaign has every kind.
                self.deck = self.deck or self.rng.sample(self.faults, len(self.faults))
                fault = self.deck.pop()
                time.sleep(self.rng.uniform(0, 0.05))
                fault(self.rng.choice(self.drivers))
                self.counts[fault.__name__.replace("_", " ")] += 1
                self.done += 1
            self._finish_and_check()
            print(f"{self.done} faults of {faults}", file=sys.stderr)
        return dict(sorted(self.counts.items()))

    def kill_a_driver(self, driver):
        driver.kill()
        driver.wait()
        self.drivers[self.drivers.index(driver)] = self._start()

    def kill_a_worker(self, driver):
        def workers():
            with suppress(psutil.Error):
                found = (
                    psutil.Process().children(recursive=True) if self.dask else driver.children()
                )
                return [c for c in found if "executors.worker" in str(c.cmdline())]

        with suppress(psutil.NoSuchProcess):
            wait_until(workers)[0].kill()

    def kill_a_dask_worker(self, _):
        """Its nanny starts another."""
        nannies = self.dask.cluster.workers.values()
        with suppress(psutil.NoSuchProcess):
            psutil.Process(wait_until(lambda: self.rng.choice(list(nannies)).pid)).kill()

    def suspend_a_driver(self, driver):
        driver.suspend()
        time.sleep(self.lease * 1.3)
        # The other is busy and takes nothing back, so a third stands in for a free worker. It
        # runs aside, since the one that is stopped may hold SQLite's lock.
        code = "import forktune as ft, sys; ft.load(*sys.argv[1:]).ask(trials=1, budget=1)"
        with subprocess.Popen([sys.executable, "-c", code, self.name, self.storage]) as reaper:
            with suppress(subprocess.TimeoutExpired):
                reaper.wait(3)
            driver.resume()
        assert reaper.returncode == 0

    def steer_and_kill(self, driver):
        """Steer from this process, with a driver's death between each call and its undoing."""
        with ft.load(self.name, self.storage) as study:
            live = [trial.number for trial in study.trials if not trial.state.finished]
            number = self.rng.choice(live)
            do, undo = self.rng.choice([(study.stop, study.resume), (study.discard, study.restore)])
            # A trial may have ended meanwhile, or have no checkpoint yet.
            with suppress(ft.InvalidArgumentError):
                study.fork(self.rng.choice(live), {"lr": 0.5}, again=True)
                self.members += 1
            with suppress(ft.InvalidArgumentError):
                do(number)
                self.kill_a_driver(driver)
                undo(number)

    def crash_the_server(self, _):
        self.server.crash()
        self.server.start()

    def cut_a_commit(self, _):
        self.relay.cuts.append(self.rng.random() < 0.5)
        wait_until(lambda: not self.relay.cuts)

    def fill_the_database_disk(self, _):
        if not self.server:  # Or SQLite would go on for long in the space that its WAL has.
            with closing(sqlite3.connect(self.storage)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._fill(self.disks["database"])
        # With no room for its own log, PostgreSQL stops, and stays down.
        if self.server and not self.server.accepts():
            self.crash_the_server(None)

    def fill_the_checkpoint_disk(self, _):
        self._fill(self.disks["checkpoints"])

    def _fill(self, disk):
        """Keep it full until the reports stop, or for three seconds."""
        began = moved = time.monotonic()
        seen = self._acknowledged_bytes()
        with (disk / "filler").open("wb", buffering=0) as filler:
            while (now := time.monotonic()) < min(began + 3, moved + 0.3):
                with suppress(OSError):
                    while filler.write(bytes(2**20)):
                        pass
                if seen != (seen := self._acknowledged_bytes()):
                    moved = now
                time.sleep(0.005)
        (disk / "filler").unlink()
        self.counts["full disks that stalled the study"] += now >= moved + 0.3

    def _mount(self, name, stack):
        (disk := self.folder / name).mkdir()
        size = "128m" if name == "database" else "4m"
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        return disk

    def _begin_a_study(self):
        self.counts["studies"] += 1
        self.name, self.members = f"study {self.counts['studies']}", self.population
        (work := self.folder / self.name).mkdir()
        os.chdir(work)
        Path("acknowledged").touch()
        ft.Study(
            self.name,
            storage=self.storage,
            checkpoints=self.disks["checkpoints"],
            horizon=self.horizon,
            keep_best=1,
            scheduler=ft.Pbt(self.interval, bottom_fraction=0.3),
            sampler=ft.RandomSampler(),
            seed=self.rng.randrange(2**32),
        ).close()
        self.drivers = [self._start(), self._start()]

    def _start(self):
        source = OBJECTIVE.format(step_seconds=self.step_seconds)
        source += DRIVER.format(setup=self._setup(), population=self.population, lease=self.lease)
        with Path("errors").open("a") as errors:
            command = self._python("-Xfaulthandler", "-c", source, self.name, self.storage)
            # Or the kernel would hang up on a suspended one, when the shell that began this ends.
            driver = psutil.Popen(command, stderr=errors, start_new_session=True)
        wait_until(lambda: Path(f"{driver.pid}.open").exists() or driver.poll() is not None)
        return driver

    def _setup(self):
        """Return the driver's code that sets `executor`."""
        if self.dask:
            address = self.dask.scheduler.address
            return f"import distributed; executor = distributed.Client({address!r})"
        return "executor = 'process'"

    def _python(self, *arguments):
        return [sys.executable, *arguments]

    def _kill_all(self):
        for driver in self.drivers:
            if driver.poll() is None:
                driver.kill()

    def _acknowledged_bytes(self):
        return Path("acknowledged").stat().st_size

    def _acknowledged(self):
        lines = Path("acknowledged").read_text().split("\n")[:-1]
        return [(*map(int, place), float(value)) for *place, value in map(str.split, lines)]

    def _progress(self):
        """Wait until both drivers have recovered. False if too little is left for another fault."""
        start = len(self._acknowledged())
        with ft.load(self.name, self.storage) as study:

            def nearly_over():
                return (
                    sum(t.state in ("complete", "failed") for t in study.trials)
                    >= self.population - 3
                )

            def recovered():
                fresh = Counter(pid for pid, *_ in self._acknowledged()[start:])
                time.sleep(0.02)
                return all(fresh[driver.pid] >= 2 for driver in self.drivers)

            try:
                wait_until(lambda: nearly_over() or recovered())
            except AssertionError:
                raise AssertionError(f"It is stuck.\n{Path('errors').read_text()}") from None
            return not nearly_over()

    def _finish_and_check(self):
        Path("hurry").touch()
        statuses = [driver.wait(PATIENCE) for driver in self.drivers]
        assert statuses == [0, 0], f"{statuses}\n{Path('errors').read_text()}"
        with ft.load(self.name, self.storage) as study:
            trials = study.trials
            for _, number, step, value in self._acknowledged():
                if number < FIRST_REHEARSAL:
                    assert trials[number].reports.get(step) == value, f"lost: {number} at {step}"
            assert all(trial.state.finished for trial in trials), "a trial is stuck"
            assert sum(trial.state != "pruned" for trial in trials) >= self.members
            for trial in trials:
                self._check_outcome(study, trial)
            self.counts["decisions verified"] += study.verify()
            study.clean()
            self._check_what_is_kept(study)
        self._check_log()
        self.counts["reports acknowledged"] += len(self._acknowledged())

    def _check_outcome(self, study, trial):
        if trial.state == "failed":
            assert "lost 3 times in a row" in trial.reason, trial.reason
            self.counts["trials failed by three losses"] += 1
        elif trial.state == "complete":
            # Every step of its lineage was trained exactly once into its weights.
            schedule = study.schedule(trial.number)
            ends = [start for start, _ in schedule[1:]] + [self.horizon]
            w = sum((end - at) * p["lr"] for (at, p), end in zip(schedule, ends, strict=True))
            assert trial.reports[self.horizon] == random.Random(round(w, 6)).random()
            assert self.is_a_program or abs(trial.value - w) < 1e-9 * w

    def _check_what_is_kept(self, study):
        """The best weights, and any better ones that a trial had before it was resumed."""
        [kept] = disk_use(driver_of(study))
        assert kept.purpose == "the best trials", kept
        self.kept += kept.checkpoints
        assert len(list(self.disks["checkpoints"].glob("*/trial-*"))) == self.kept
        assert kept.checkpoints <= 1 + self.counts["steer and kill"]

    def _check_log(self):
        """No attempt has a step twice, or lacks one."""
        where = f"study = (SELECT id FROM forktune_studies WHERE name = '{self.name}')"
        rows = execute(
            self.storage, f"SELECT body FROM forktune_events WHERE {where} ORDER BY position"
        )
        reached = {}
        for event in (json.loads(body) for (body,) in rows):
            if event["event"] == "Started":
                reached[event["trial"]] = event.get("start_step", 0)
            elif event["event"] == "Reported":
                reached[event["trial"]] += 1
                assert event["step"] == reached[event["trial"]], f"doubled or lost: {event}"
            elif event["event"] == "Released":
                self.counts["attempts retried"] += 1
                self.counts["leases taken over"] += "lease" in event["reason"]


def main(campaign, kind, faults, seed="0"):
    if os.environ.get("FORKTUNE_TEST_OWN_MOUNTS") != "1":
        os.environ["FORKTUNE_TEST_OWN_MOUNTS"] = "1"
        as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
        os.execvp("unshare", ["unshare", "--mount", *as_user, sys.executable, *sys.argv])
    with ExitStack() as stack:
        print(json.dumps(campaign(kind, int(seed), stack).run(int(faults)), indent=1))


if __name__ == "__main__":
    main(Campaign, *sys.argv[1:])
