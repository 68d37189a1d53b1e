"""The model-based samplers learn from every kind of trial, and no history breaks any sampler."""

import math
import random
import statistics

import pytest

import forktune as ft
from forktune.samplers import AutoSampler, DehbSampler

from support import memory_study, run, states

MODELS = [ft.TpeSampler, ft.GpSampler]
EVERY = [ft.RandomSampler, ft.SobolSampler, *MODELS, AutoSampler, DehbSampler]


def search(sampler, objective, trials, **settings):
    study = memory_study(sampler=sampler, **settings)
    run(study, objective, trials=trials)
    return study


def late(study, name, count=20):
    return [trial.params.get(name) for trial in study.trials[-count:]]


def bowl(trial):
    return (trial.suggest_float("x", 0, 1) - 0.7) ** 2 + (trial.suggest_float("y", 0, 1) - 0.2) ** 2


def test_the_default_is_tpe():
    default = ft.Study("test", storage=":memory:")
    run(default, bowl, trials=15)
    assert late(default, "x") == late(search(ft.TpeSampler(), bowl, 15), "x")
    assert late(default, "x") != late(search(ft.RandomSampler(), bowl, 15), "x")


@pytest.mark.parametrize("sampler", MODELS)
def test_it_beats_random_search(sampler):
    def bests(kind):
        return [search(kind(), bowl, 40, seed=seed).best.value for seed in range(3)]

    assert statistics.median(bests(sampler)) < statistics.median(bests(ft.RandomSampler)) / 3


def test_tpe_is_multivariate():
    """Neither parameter says anything alone: the good points lie along a diagonal."""

    def valley(trial):
        return abs(trial.suggest_float("x", 0, 1) - trial.suggest_float("y", 0, 1))

    study = memory_study(sampler=ft.TpeSampler())
    rng = random.Random(0)
    for index in range(120):
        x = (0.1, 0.9)[index % 2]
        study.enqueue({"x": x, "y": x if index < 16 else rng.choice([0.1 + 0.9 - x, 0.5])})
    run(study, valley, trials=120)
    gaps = [valley(study.ask()) for _ in range(20)]
    assert sum(gap < 0.4 for gap in gaps) >= 17


@pytest.mark.parametrize("sampler", MODELS)
def test_it_finds_the_best_branch_and_tunes_within_it(sampler):
    def objective(trial):
        if trial.suggest_categorical("model", ["linear", "tree", "net"]) != "net":
            return 1 + trial.suggest_int("depth", 1, 9) / 10
        return abs(math.log10(trial.suggest_float("lr", 1e-6, 1, log=True)) + 4) / 4

    study = search(sampler(), objective, 50)
    assert late(study, "model").count("net") >= 12
    assert study.best.params["lr"] == pytest.approx(1e-4, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [*MODELS, AutoSampler])
@pytest.mark.parametrize("stop", [ft.Prune, ft.Pause])
def test_it_learns_from_trials_that_never_finish(sampler, stop):
    class StopsAll(ft.Scheduler):
        forks = False

        def on_report(self, study, trial, step, values):
            return stop("At step 1.")

    study = memory_study(sampler=sampler(), scheduler=StopsAll(), horizon=4)
    for _ in range(50):
        trial = study.ask()
        trial.report(abs(trial.suggest_float("x", 0, 1) - 0.8), 1, state=0)
    assert "complete" not in states(study)
    assert statistics.median(abs(x - 0.8) for x in late(study, "x")) < 0.13


@pytest.mark.parametrize("sampler", MODELS)
def test_a_trial_pruned_early_is_not_taken_for_good_by_its_raw_value(sampler):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.report(-100 if x < 0.5 else 0, 1)
        if x < 0.5:
            trial.prune()
        trial.report(abs(x - 0.8), 2)

    assert sum(x >= 0.5 for x in late(search(sampler(), objective, 40, horizon=2), "x")) >= 16


@pytest.mark.slow
@pytest.mark.parametrize("sampler", MODELS)
@pytest.mark.parametrize("failure", ["raises", "nan"])
def test_it_steers_clear_of_a_failed_region(sampler, failure):
    study = memory_study(sampler=sampler())
    for _ in range(60):
        trial = study.ask()
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        if x > 0.4 and failure == "raises":
            study.tell(trial, error="Out of memory.")
        else:
            study.tell(trial, math.nan if x > 0.4 else (y - 0.5) ** 2 + (x - 0.2) ** 2)
    assert states(study)[-30:].count("failed") <= 6  # Random draws would fail 18 times.


@pytest.mark.parametrize("sampler", MODELS)
def test_parallel_suggestions_are_spread(sampler):
    def cell(trial):
        return trial.suggest_int("a", 0, 19), trial.suggest_int("b", 0, 19)

    study = search(sampler(), lambda trial: math.dist(cell(trial), (7, 7)), 20)
    assert len({cell(study.ask()) for _ in range(8)}) == 8


@pytest.mark.slow
@pytest.mark.parametrize("sampler", MODELS)
@pytest.mark.parametrize("objectives", [2, 5])
def test_it_spreads_along_a_pareto_front(sampler, objectives):
    def objective(trial):
        x, waste = trial.suggest_float("x", 0, 1), trial.suggest_float("waste", 0, 1)
        return [x + waste, *[x - 1 - waste] * (objectives - 1)]

    direction = ["minimize", *["maximize"] * (objectives - 1)]
    study = search(sampler(), objective, 50, direction=direction)
    assert statistics.median(late(study, "waste")) < 0.15
    front = [trial.params["x"] for trial in study.pareto_front]
    assert max(front) - min(front) > 0.6


@pytest.mark.parametrize("sampler", MODELS)
def test_it_completes_an_enqueued_trial_given_what_is_fixed(sampler):
    def objective(trial):
        side = trial.suggest_categorical("side", ["left", "right"])
        return abs(trial.suggest_float("x", 0, 1) - (0.1 if side == "left" else 0.9))

    study = memory_study(sampler=sampler())
    for index in range(40):
        study.enqueue({"side": ["left", "right"][index % 2], "x": index / 39})
    for side in ("left", "right"):
        study.enqueue({"side": side})
    run(study, objective, trials=42)
    left, right = late(study, "x", 2)
    assert left < 0.4 < 0.6 < right


OUTCOMES = {
    "constant": lambda rng: 1.0,
    "infinite": lambda rng: rng.choice([math.inf, -math.inf]),
    "huge": lambda rng: rng.choice([1e300, -1e300, 1.7e308, -1.7e308, 1e-300, rng.random()]),
    "nearly constant": lambda rng: 1 + rng.randrange(3) * 2e-16,
    "mostly nan": lambda rng: rng.choice([math.nan, math.nan, 0.5]),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("sampler", EVERY)
@pytest.mark.parametrize("objectives", [1, 2])
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_awkward_values_give_legal_suggestions(sampler, objectives, outcome):
    rng = random.Random(0)
    study = memory_study(sampler=sampler(), horizon=3, direction=["minimize"] * objectives)
    for _ in range(12):
        study.enqueue({"wide": 0.0, "tiny": 1e-300, "grid": 0.1})
    for _ in range(20):
        trial = study.ask()
        assert -1e308 <= trial.suggest_float("wide", -1e308, 1e308) <= 1e308
        assert 1e-300 <= trial.suggest_float("tiny", 1e-300, 1e300, log=True) <= 1e300
        assert trial.suggest_float("grid", 0.1, 0.75, step=0.2) in (0.1, 0.3, 0.5, 0.7)
        assert trial.suggest_int("long", -(2**62), 2**62, step=7) % 7 == -(2**62) % 7
        assert trial.suggest_int("one", 3, 3) == 3
        assert trial.suggest_categorical("many", range(500)) in range(500)
        for step in (1, 2, 3):
            trial.report([OUTCOMES[outcome](rng) for _ in range(objectives)], step)
        study.tell(trial)


@pytest.mark.parametrize("sampler", EVERY)
def test_a_space_with_few_points_outlasts_them(sampler):
    study = search(sampler(), lambda trial: trial.suggest_int("n", 0, 2), 25, horizon=1)
    assert set(late(study, "n", 25)) == {0, 1, 2}


@pytest.mark.slow
@pytest.mark.parametrize("sampler", EVERY)
def test_a_trial_with_a_thousand_parameters_is_sampled(sampler):
    def objective(trial):
        values = [trial.suggest_float(f"x{n}", 0, 1, step=0.25) for n in range(999)]
        assert set(values) <= {0, 0.25, 0.5, 0.75, 1}
        for step in trial.steps():
            trial.report(sum(values) + trial.suggest_bool("flag"), step)

    made = sampler(startup_trials=3) if hasattr(sampler, "startup_trials") else sampler()
    assert states(search(made, objective, 5, horizon=2)) == ["complete"] * 5


def test_sobol_points_fill_every_box_whatever_else_is_in_the_study():
    study = memory_study(sampler=ft.SobolSampler(), seed=3)
    boxes = []
    for index in range(256):
        if index % 50 == 0:
            study.enqueue({"x": 0.5})
            study.ask()
        trial = study.ask()
        boxes.append(tuple(int(16 * trial.suggest_float(name, 0, 1)) for name in "xy"))
    assert len(set(boxes)) == 256


def test_sobol_points_follow_the_seed():
    first, second = (search(ft.SobolSampler(), bowl, 4, seed=seed) for seed in (0, 1))
    assert set(late(first, "x")).isdisjoint(late(second, "x"))


@pytest.mark.slow
def test_dehb_breeds_better_trials_than_hyperband_draws():
    def objective(trial):
        floor = bowl(trial) + (trial.suggest_categorical("kind", ["a", "b", "c"]) != "b")
        for step in trial.steps():
            trial.report(floor + 1 / step, step)

    def typical(scheduler):
        study = memory_study(scheduler=scheduler, horizon=9)
        run(study, objective, trials=120)
        assert study.verify()
        return statistics.median(trial.reports[1] - 1 for trial in study.trials[-40:])

    assert typical(ft.Dehb()) < typical(ft.HyperbandPruner()) / 10


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ft.TpeSampler(startup_trials=0), "startup_trials"),
        (lambda: DehbSampler(crossover=2), "between 0 and 1"),
        (lambda: memory_study(scheduler=ft.Dehb()), "Dehb needs a horizon"),
        (lambda: memory_study(sampler=DehbSampler()), "needs a horizon"),
    ],
)
def test_a_bad_argument_is_refused(make, message):
    with pytest.raises(ft.InvalidArgumentError, match=message):
        make()


@pytest.mark.parametrize("sampler", [ft.TpeSampler, ft.GpSampler])
@pytest.mark.slow
def test_results_from_before_a_constraint_are_not_taken_for_feasible(sampler):
    study = ft.Study("s", storage=":memory:", sampler=sampler())
    for width in range(300, 500, 10):
        study.add_trial({"width": width}, 1 / width)
    for _ in range(20):
        trial = study.ask()
        width = trial.suggest_int("width", 16, 512)
        trial.set_constraint("latency", width - 200)
        study.tell(trial, 1 / width)
    assert 100 < study.best.params["width"] <= 200
