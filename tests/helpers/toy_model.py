"""A model that is changed in place, as a network is, and knows how it was trained.

Its score, size and metric follow from its history alone. So weights that a study hands back can be
asked whether they are what the study says of them.
"""

import copy
import math
import pickle
import secrets
import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

DEFAULTS = {"rate": 0.3, "width": 2}
FILE = "model.pkl"
LATE_STEP = 3


@dataclass(frozen=True)
class Habits:
    """How a user writes the objective. Each default is the plainest way."""

    curve: str = "falls"  # Or "overfits", "noisy", or "coarse", which ties.
    loop: str = "steps"  # Or "stride" for steps(every=), or "range" for a loop of their own.
    report_every: int = 1
    reports_at_horizon: bool = True
    reports_untrained: bool = False
    saves: str | None = "state"  # Or "attach", "folder", "own files", "one file", "at the end".
    save_every: int = 1
    # Or "last", "best", "best since loading", "current", or "other", such as a test score.
    returns: str | None = None
    # What befalls some models: "break", "break unreported", "raise", "reject" and "nan".
    fates: tuple[str, ...] = ()
    trains_afterwards: bool = False
    # Or set "first", "last", or at each report as it "shrinks", "grows" or "wavers".
    constraint: str | None = None
    constrains_after_reporting: bool = False
    defaults: bool = False
    late_parameter: bool = False
    unwind: bool = True
    # Whether training the same step twice gives two models, as on a GPU.
    jitters: bool = False
    # Whether a step depends on the horizon, as under a cosine schedule.
    anneals: bool = False


@dataclass
class Model:
    seed: int
    # The parameters of each step that it has trained.
    history: list[dict] = field(default_factory=list)
    # All else that has changed it: restarts, jitter and training that is no step.
    marks: list[str] = field(default_factory=list)
    best: float | None = field(default=None, compare=False)

    @property
    def step(self):
        return len(self.history)

    def load_state_dict(self, state):
        vars(self).update(copy.deepcopy(state))

    def state_dict(self):
        return vars(self)

    def chance(self, purpose):
        """A number in [0, 1) that tells this model from every other."""
        return zlib.crc32(repr((purpose, self.seed, self.history, self.marks)).encode()) / 2**32

    def loss(self, curve):
        done = sum(params["rate"] for params in self.history)
        loss = math.exp(-done) + (0.4 * max(done - 1, 0) if curve == "overfits" else 0)
        loss += self.chance("loss") * (0.5 if curve in ("noisy", "coarse") else 0.01)
        return round(loss, 1) if curve == "coarse" else loss

    def excess(self, constraint, width):
        """How far it is above its limit of size."""
        moves = {"shrinks": 2 - self.step, "grows": self.step - 4}
        if constraint == "wavers":
            return self.chance("size") - 0.6
        return width - 2.5 + moves.get(constraint, -1)


@dataclass
class Report:
    trial: int
    replicate: int
    model: Model
    value: float | tuple[float, ...]
    # What is true of the model, and whether the study had been told by then.
    constraints: dict[str, float]
    told_constraints: bool
    # What was saved for it, or offered to be.
    weights: Model | None


@dataclass
class Call:
    """One call of the objective."""

    trial: int
    replicate: int
    reports: list[Report] = field(default_factory=list)
    ending: str | None = None
    returned: float | tuple[float, ...] | None = None
    # Whether the model changed after the last report.
    moved_on: bool = False
    saved_at_the_end: Model | None = None


class Objective:
    """Trains a `Model`, and keeps its own account of all that it tells the study."""

    def __init__(self, habits, directions, after_training=lambda trial: None):
        self.habits, self.directions, self.after_training = habits, directions, after_training
        self.sets_constraint = habits.constraint is not None
        self.calls = []

    @property
    def train(self):
        """The objective, wrapped so that no run spends its time on a fingerprint of this file."""
        return lru_cache(maxsize=0)(self._train)

    def _train(self, trial):
        steps = self.step_by_step(trial)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            return end.value

    def step_by_step(self, trial):
        """The objective as a generator, so that asked trials can take turns."""
        habits, call = self.habits, Call(trial.number, trial.replicate)
        self.calls.append(call)
        default = DEFAULTS.get if habits.defaults else {}.get
        params = {
            "rate": trial.suggest_float("rate", 0.05, 0.9, default=default("rate")),
            "width": trial.suggest_int("width", 1, 4, frozen=True, default=default("width")),
        }
        model = self._load(trial)
        if habits.constraint == "first":
            self._constrain(trial, model, params)
        is_untrained = habits.reports_untrained and trial.checkpoint is None
        if is_untrained and self._report(trial, call, model, params).stops:
            return None
        # What the loop does after a report, it does after a pause at that report too.
        fate = self._fate(model)
        for step in () if fate in ("break", "reject") else self._steps(trial):
            while model.step < step:
                if habits.late_parameter and model.step >= LATE_STEP:
                    params["decay"] = trial.suggest_float("decay", 0, 1)
                model.history.append(dict(params))
                model.marks += [f"call {len(self.calls)}"] * habits.jitters
                model.marks += [f"horizon {trial.horizon}"] * habits.anneals
                call.moved_on = True
            self.after_training(trial)
            fate = self._fate(model)
            if fate == "raise":
                call.ending = "raised"
                raise ArithmeticError("The model blew up.")
            if fate == "break unreported":
                break
            is_due = step % habits.report_every == 0 or habits.loop == "stride"
            is_due |= step == trial.horizon and habits.reports_at_horizon
            if is_due and self._report(trial, call, model, params).stops:
                model.marks.append("tidied")
                return None
            if fate in ("break", "reject"):
                break
            yield
        if fate == "reject":
            call.ending = "rejected"
            trial.prune("It diverged.")
            return None
        if habits.saves == "at the end":
            self._save_folder(trial, model)
            call.saved_at_the_end = copy.deepcopy(model)
        if habits.trains_afterwards:
            model.marks.append("fine-tuned")
            call.moved_on = True
        if habits.constraint == "last":
            self._constrain(trial, model, params)
        call.ending, call.returned = "returned", self._result(call, model)
        return call.returned

    def value_of(self, model):
        loss = math.nan if self._fate(model) == "nan" else model.loss(self.habits.curve)
        first = loss if self.directions[0] == "minimize" else -loss
        return first if len(self.directions) == 1 else (first, model.chance("second"))

    def _steps(self, trial):
        if self.habits.loop == "range":
            return range(trial.start_step + 1, trial.horizon + 1)
        return trial.steps(every=self.habits.report_every if self.habits.loop == "stride" else 1)

    def _fate(self, model):
        fates = (fate for fate in self.habits.fates if model.step and model.chance(fate) < 0.1)
        return next(fates, None)

    def _load(self, trial):
        model = Model(trial.seed)
        if self.habits.saves == "attach":
            trial.attach(model=model)
        elif self.habits.saves == "state":
            model = trial.load_state(init=lambda: model)
        elif trial.checkpoint:
            model = read_model(trial.checkpoint)
        if self.habits.saves != "attach" and trial.restart_mode and trial.checkpoint:
            model.marks.append("shrunk")
        return model

    def _constrain(self, trial, model, params):
        if self.sets_constraint:
            trial.set_constraint("size", model.excess(self.habits.constraint, params["width"]))

    def _report(self, trial, call, model, params):
        habits, value = self.habits, self.value_of(model)
        is_measured = habits.constraint not in ("first", "last")
        if is_measured and not habits.constrains_after_reporting:
            self._constrain(trial, model, params)
        if len(self.directions) == 1:
            model.best = self._best([model.best, value])
        is_due = model.step // habits.report_every % habits.save_every == 0
        saves = habits.saves if is_due or habits.saves == "attach" else None
        if saves == "folder":
            self._save_folder(trial, model)
        elif saves in ("own files", "one file"):
            name = secrets.token_hex(8) if saves == "own files" else trial.number
            path = Path(f"{name}-{trial.replicate}.pkl").resolve()
            path.write_bytes(pickle.dumps(model))
            trial.record_checkpoint(str(path))
        truth = {"size": model.excess(habits.constraint, params["width"])}
        told = self.sets_constraint and habits.constraint != "last"
        told &= not (is_late := is_measured and habits.constrains_after_reporting)
        now = copy.deepcopy(model)
        weights = now if saves not in (None, "at the end") else None
        report = Report(trial.number, trial.replicate, now, value, truth, told, weights)
        call.reports.append(report)
        call.moved_on = False
        decision = trial.report(
            value,
            model.step,
            state=model if saves == "state" else None,
            metrics={"norm": model.chance("norm")},
            cost=1,
            unwind=habits.unwind,
        )
        if is_late and not decision.stops:
            self._constrain(trial, model, params)
            report.told_constraints = self.sets_constraint
        return decision

    def _save_folder(self, trial, model):
        with trial.checkpoint_dir() as folder:
            (folder / FILE).write_bytes(pickle.dumps(model))

    def _result(self, call, model):
        values = [report.value for report in call.reports]
        match self.habits.returns:
            case "last":
                return values[-1] if values else None
            case "best":
                return model.best
            case "best since loading":
                return self._best(values)
            case "current":
                return self.value_of(model)
            case "other":
                tested = Model(model.seed, model.history, [*model.marks, "tested"])
                return self.value_of(tested)
        return None

    def _best(self, values):
        usable = [value for value in values if value is not None and not math.isnan(value)]
        return (min if self.directions[0] == "minimize" else max)(usable, default=None)


def as_model(state):
    """The model in what `load_state` gives, which for `attach` is a state dict."""
    return Model(**state.get("model", state)) if isinstance(state, dict) else state


def read_model(place):
    """The model in a checkpoint's file or folder, read without forktune."""
    files = (Path(place), Path(place, "state.pkl"), *Path(place).glob("*.pkl"))
    file = next(filter(Path.is_file, files))
    return as_model(pickle.loads(file.read_bytes()))
