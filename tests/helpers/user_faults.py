"""Seeded faults of a user's between the runs of a study: nothing is lost, or they are told what.

    python tests/helpers/user_faults.py FAULTS [SEED]

It prints its counts as JSON. After each fault the study trains a little further. Then:

- every database, the originals of copies included, has each report that it had;
- weights that could be loaded before the run still can, and no weights are ever wrong;
- checkpoints that the fault itself took away have been named in a warning or an error.
"""

import importlib
import itertools
import json
import os
import random
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import forktune as ft

HORIZON, STEPS_PER_RUN, FAULTS_PER_STUDY = 8, 11, 12
SCHEDULERS = [ft.Auto(), ft.Pbt(2, bottom_fraction=0.5), ft.PromotionAsha(1, 2), ft.NopScheduler()]

SCRIPT = """
VERSION = {version}

class Model:
    w = 0.0

    def version(self):
        return {version}

def objective(trial):
    lr = trial.suggest_float("lr", 0.1, 1.0)
    model = trial.load_state(init=Model)
    assert type(model) is Model and model.version() == VERSION
    for step in trial.steps():
        model.w += lr
        trial.report(model.w, step, state=model)
"""


class Campaign:
    def __init__(self, seed):
        self.rng, self.counts, self.numbers = random.Random(seed), Counter(), itertools.count()
        self.harmless = [self.copy_everything, self.move_everything, self.change_the_executor]
        self.harmless += [self.edit_the_script]
        self.faults = [*self.harmless, self.copy_the_database, self.move_the_database]
        self.faults += [self.put_back_a_backup, self.delete_the_database, self.move_the_folder]
        self.faults += [self.delete_the_folder, self.delete_a_checkpoint, self.damage_a_checkpoint]

    def run(self, faults):
        self.edit_the_script()
        for _ in range(faults // FAULTS_PER_STUDY):
            self._begin_a_study()
            for fault in self.rng.sample(self.faults, len(self.faults)):
                self._try(fault)
        return dict(sorted(self.counts.items()))

    def copy_everything(self):
        self.originals.append(self.database)
        self.database = shutil.copytree(self.database.parent, self._new()) / self.database.name

    def move_everything(self):
        old, new = self.database.parent, self.database.parent.rename(self._new())
        self.database, *self.originals = (
            new / path.name if path.parent == old else path
            for path in (self.database, *self.originals)
        )

    def copy_the_database(self):
        self.originals.append(self.database)
        self.database = shutil.copy(self.database, self._beside())

    def move_the_database(self):
        self.database = self.database.rename(self._beside())

    def put_back_a_backup(self):
        """The later work stays where the user could find it: in the database, set aside."""
        backup = shutil.copy(self.database, self._new())
        self._train()
        later = self._folders()
        shutil.move(backup, self.database)
        self.reports = self._reports(self.database)
        return lambda: self._require(all(folder.exists() for folder in later), "later work lost")

    def delete_the_database(self):
        left = self._folders()
        self.database.unlink()
        self._create()
        return lambda: self._require(all(folder.exists() for folder in left), "old weights lost")

    def move_the_folder(self):
        """It is away for one run, and then put back."""
        could_load, best, aside = self._loads(self.database), self._best(), self._new()
        self._root().mkdir(exist_ok=True)
        self._root().rename(aside)

        def put_back():
            shutil.copytree(aside, self._root(), dirs_exist_ok=True)
            self._train(0)
            is_as_before = could_load and best == self._best()
            self._require(self._loads(self.database) or not is_as_before, "not used when back")

        return put_back

    def delete_the_folder(self):
        shutil.rmtree(self._root(), ignore_errors=True)

    def delete_a_checkpoint(self):
        if folders := self._folders():
            shutil.rmtree(self.rng.choice(folders))

    def damage_a_checkpoint(self):
        if folders := self._folders():
            data = bytearray((file := self.rng.choice(folders) / "state.pkl").read_bytes())
            place = self.rng.randrange(len(data) or 1)
            if data and self.rng.random() < 0.5:
                data[place] ^= 1
            else:
                del data[place:]
            file.write_bytes(data)

    def edit_the_script(self):
        Path("train.py").write_text(SCRIPT.format(version=next(self.numbers)))
        importlib.invalidate_caches()
        self.script = importlib.reload(importlib.import_module("train"))
        return lambda: self._require(self.told.count("objective has changed") == 1, "edit untold")

    def change_the_executor(self):
        self.executor = "process"

    def _try(self, fault):
        self.reports, could_load = self._reports(self.database), self._loads(self.database)
        check = fault()
        present, before = self._loads(self.database), list(map(self._loads, self.originals))
        lacking = self._lacking()
        self._train()
        told, after = self.told, list(map(self._loads, self.originals))
        self._require(all(map(int.__le__, before, after)), "an original lost its weights")
        self._require(self._loads(self.database) or not present, "it lost its own weights")
        self._require(self.reports <= self._reports(self.database), "it lost a report")
        self._require(present >= could_load or fault not in self.harmless, "harm from no fault")
        self._require(not lacking or "missing" in told, f"untold: {lacking}")
        if check:
            check()
        self.counts[fault.__name__.replace("_", " ")] += 1
        self.counts["losses told"] += "missing" in told or "not used" in told
        self.counts["folders left to their owners"] += "left as it is" in told

    def _begin_a_study(self):
        self.counts["studies"] += 1
        (folder := self._new()).mkdir()
        self.database, self.originals, self.executor = folder / "study.db", [], "inline"
        self.scheduler = self.rng.choice(SCHEDULERS)
        self.named_folder = self.rng.choice([None, self._new().resolve()])
        self._create()
        self._train(4 * HORIZON)

    def _create(self):
        settings = {"horizon": HORIZON, "direction": "maximize", "sampler": ft.RandomSampler()}
        settings |= {"scheduler": self.scheduler, "checkpoints": self.named_folder}
        ft.Study("s", storage=self.database, seed=next(self.numbers), **settings).close()
        self.reports = set()

    def _train(self, steps=STEPS_PER_RUN):
        with warnings.catch_warnings(record=True) as told, ft.load("s", self.database) as study:
            warnings.simplefilter("always")
            options = {"trials": 10**3, "executor": self.executor, "progress": False}
            spent = study.run(self.script.objective, budget=1, **options).steps if steps < 20 else 0
            study.run(self.script.objective, budget=spent + steps or 1, **options)
            for trial in study.trials:
                self._require(trial.state != "failed", trial.reason)
                stages = study.schedule(trial.number)
                for step, value in trial.reports.items():
                    ends = [start for start, _ in stages[1:]] + [step]
                    w = sum((end - at) * p["lr"] for (at, p), end in zip(stages, ends, strict=True))
                    self._require(abs(value - w) < 1e-9 or self._restarted(study, trial), "wrong w")
            study.verify()
        self.executor, self.told = "inline", "\n".join(str(each.message) for each in told)

    @staticmethod
    def _restarted(study, trial):
        """Whether it is of a line in which a child lost its donor's weights, and began from 0."""
        return any(
            t.reports and min(t.reports) <= t.start_step for t in study.lineage(trial.number)
        )

    def _loads(self, database):
        """Whether the best trial's weights load. If they do they are right; if not, it says why."""
        with ft.load("s", database) as study:
            if not (complete := [trial for trial in study.trials if trial.state == "complete"]):
                return True
            try:
                model = study.load_state()
            except ft.ForktuneError as error:
                is_named = any(word in str(error) for word in ("missing", "damaged"))
                self._require(is_named, f"unexplained: {error}")
                return False
        self._require(model.w == max(trial.value for trial in complete), "the wrong weights")
        return True

    def _lacking(self):
        with ft.load("s", self.database) as study:
            paths = [trial.checkpoint for trial in study.trials if trial.checkpoint]
        return [path for path in paths if not Path(path).exists()]

    def _folders(self):
        with ft.load("s", self.database) as study:
            paths = [Path(trial.checkpoint) for trial in study.trials if trial.checkpoint]
        return [path for path in paths if path.exists()]

    def _reports(self, database):
        with ft.load("s", database) as study:
            return {(trial.number, step) for trial in study.trials for step in trial.reports}

    def _best(self):
        with ft.load("s", self.database) as study:
            return study.best.number, study.best.step

    def _root(self):
        return self.named_folder or Path(f"{self.database}.checkpoints")

    def _new(self):
        return Path(f"place-{next(self.numbers)}")

    def _beside(self):
        return self.database.with_name(f"{next(self.numbers)}.db")

    def _require(self, holds, fault):
        assert holds, f"{fault}\nAfter {self.counts}, in {self.database}. Told: {self.told}"


def main(faults, seed="0"):
    sys.dont_write_bytecode = True  # An edit within a second could leave a stale cache in use.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.path.insert(0, folder)
        print(json.dumps(Campaign(int(seed)).run(int(faults)), indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
