"""The scheduler and sampler interfaces, through classes that a user might write."""

import pytest

import forktune as ft
from forktune.schedulers import (
    PopulationDecision,
    PopulationReportMode,
    Resume,
    SchedulerState,
    Spawn,
    Stop,
)

from support import children, climb, memory_study, run, states


class Answers(ft.Scheduler):
    def __init__(self, answer):
        self.answer = answer

    def on_report(self, study, trial, step, values):
        return self.answer(study, trial, step)


class RoundRobin(ft.Scheduler):
    forks = False

    def on_report(self, study, trial, step, values):
        return ft.Pause(f"Its turn ended at {step}.")

    def resume_candidates(self, study):
        if len(study.trials) == 3:
            return [Resume(n, "Its turn.") for n in study.by_state[ft.TrialState.PAUSED]]
        return []


class EveryThird(ft.Scheduler):
    """Prunes every third report that it has ever seen."""

    seen = 0
    broken = False

    def on_report(self, study, trial, step, values):
        self.seen += 1
        if self.broken:
            raise RuntimeError("oops")
        return ft.Prune(f"Report {self.seen}.") if self.seen % 3 == 0 else ft.Continue()

    def state(self):
        return SchedulerState("every-third", 1, {"seen": self.seen})

    def restore_state(self, state):
        self.seen = state.data["seen"]


def pause_at_two(**options):
    return Answers(lambda _, __, step: ft.Pause("Rest.", **options) if step == 2 else ft.Continue())


def test_paused_trials_free_their_worker_and_resume_where_they_were(executor):
    study = memory_study(horizon=4, scheduler=RoundRobin(), rehearse=False)
    assert run(study, climb, trials=3, executor=executor).steps == 12
    for trial in study.trials:
        assert trial.value == pytest.approx(4 * trial.params["lr"])


def test_the_best_paused_trial_finishes_when_nothing_else_is_left():
    study = memory_study(horizon=5, scheduler=Answers(lambda *_: ft.Pause("Rest.")))
    run(study, climb, trials=4)
    assert sorted(states(study)) == ["complete", "paused", "paused", "paused"]
    assert study.best.params["lr"] == min(trial.params["lr"] for trial in study.trials)
    assert all(trial.value == trial.reports[max(trial.reports)] for trial in study.trials)


@pytest.mark.parametrize(("else_prune", "state"), [(False, "complete"), (True, "pruned")])
def test_a_trial_without_a_checkpoint_is_never_paused(else_prune, state):
    def unsaved(trial):
        for step in trial.steps():
            trial.report(0, step)

    study = memory_study(horizon=3, scheduler=pause_at_two(else_prune=else_prune))
    with pytest.warns(ft.ForktuneWarning, match="cannot pause.*state=") as caught:
        run(study, unsaved, trials=3)
    assert (states(study), len(caught)) == ([state] * 3, 1)


def test_a_scheduler_with_only_on_report_can_fork_any_earlier_step():
    def answer(study, trial, step):
        if (trial.number, step) == (1, 2):
            return ft.Fork(0, {"lr": 99}, "Trial 0 looks better.")
        return ft.Continue()

    study = memory_study(horizon=4, scheduler=Answers(answer))
    run(study, climb, trials=2)
    [child] = children(study)
    assert (child.start_step, child.params) == (2, {"lr": 1.0})
    assert child.value == pytest.approx(study.trials[0].reports[2] + 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("decision", "cause"),
    [
        (ft.Fork(0, {"kind": "other"}, "r"), "change 'kind'"),
        (ft.Fork(0, {"flag": "other"}, "r"), "change 'flag'"),
        (ft.Restart(0, {"width": 0}, "r"), "change 'width'"),
        (ft.Fork(0, {"unknown": 1}, "r"), "'unknown', which trial 0 lacks"),
        (ft.Fork(0, {"lr": float("nan")}, "r"), "not a number"),
        (ft.Fork(5, {}, "r"), "trial 5, which does not exist"),
        ("prune", "not Continue"),
        (None, "not Continue"),
    ],
)
def test_an_illegal_decision_is_refused_and_undone(storage, decision, cause):
    def objective(trial):
        trial.suggest_categorical("kind", ["a", "b"])
        trial.suggest_bool("flag")
        trial.suggest_int("width", 1, 9, frozen=True)
        try:
            climb(trial)
        except Exception:
            return 0

    study = ft.Study("s", storage=storage, horizon=3, scheduler=Answers(lambda *_: decision))
    with pytest.raises(ft.SchedulerError, match=cause):
        run(study, objective, trials=1)
    assert [(trial.state, trial.reports) for trial in study.trials] == [("waiting", {})]


def test_a_stop_needs_a_reason():
    with pytest.raises(ValueError, match="reason"):
        ft.Prune("")


def test_repeated_steps_replace_their_values_and_are_not_judged_again():
    judged = []
    study = memory_study(
        scheduler=Answers(lambda _, __, step: judged.append(step) or ft.Continue())
    )
    first = study.ask(budget=2)
    first.report(1.0, 1)
    first.report(2.0, 2)
    second = study.ask()
    for step in (1, 2, 3):
        second.report(step * 10.0, step)
    assert (judged, study.trials[0].reports) == ([1, 2, 3], {1: 10, 2: 20, 3: 30})


@pytest.mark.slow
def test_state_is_committed_with_the_decision_and_undone_with_it():
    schedulers = [EveryThird(), EveryThird()]
    studies = [ft.Study("s", scheduler=scheduler) for scheduler in schedulers]
    schedulers[0].broken = True
    with pytest.raises(ft.SchedulerError, match="EveryThird raised RuntimeError: oops"):
        studies[0].ask().report(0, 1)
    schedulers[0].broken = False
    stops = [studies[turn % 2].ask().report(0, 1).stops for turn in range(6)]
    assert stops == [False, False, True] * 2


def test_commands_at_the_end_of_a_trial_stop_and_spawn():
    class Sweeper(ft.Scheduler):
        def on_report(self, study, trial, step, values):
            return ft.Continue()

        def on_trial_end(self, study, trial):
            if trial.number == 0:
                fork = ft.Fork(0, {}, "It won.")
                return [Stop(1, f"Trial 0 reached {trial.value}."), Stop(0, "Late."), Spawn(fork)]
            return []

    study = memory_study(scheduler=Sweeper())
    first, second = study.ask(), study.ask()
    first.report(0.5, 3, state="weights")
    study.tell(first)
    assert second.report(1.0, 1) == ft.Prune("Trial 0 reached 0.5.")
    assert states(study) == ["complete", "pruned", "waiting"]
    child = study.ask()
    assert (child.start_step, child.load_state()) == (3, "weights")


def test_a_barrier_is_offered_only_to_a_scheduler_that_declares_it():
    class KeepBest(ft.Scheduler):
        def on_report(self, study, trial, step, values):
            return ft.Pause("Barrier.") if step == 1 else ft.Continue()

        def on_population_report(self, study, reports):
            best = min(reports, key=lambda report: report.values)
            return [
                PopulationDecision(
                    r.trial.number, ft.Continue() if r is best else ft.Prune("Lost.")
                )
                for r in reports
            ]

    class Declared(KeepBest):
        def population_report_mode(self):
            return PopulationReportMode.SYNCHRONOUS

    def ends(scheduler):
        return run(memory_study(horizon=3, scheduler=scheduler), climb, trials=4).states

    assert ends(Declared()) == {"complete": 1, "pruned": 3}
    assert ends(KeepBest()) == {"complete": 1, "paused": 3}


def test_a_users_sampler_is_held_to_the_space():
    class Counting(ft.Sampler):
        def sample(self, study, trial, name, space):
            return trial.number

    study = memory_study(sampler=Counting())
    with pytest.raises(ft.SchedulerError, match=r"Counting.*'x'.*3 is not in \[0.0, 2.0\]"):
        run(study, lambda trial: trial.suggest_float("x", 0, 2), trials=9)
    assert [repr(trial.value) for trial in study.trials] == ["0.0", "1.0", "2.0", "None"]


def test_a_sampler_works_outside_the_lock():
    class Meddling(ft.Sampler):
        def sample(self, study, trial, name, space):
            ft.load("s").enqueue({})  # This would wait for ever on a lock that is held.
            return 0.5

    study = ft.Study("s", sampler=Meddling())
    assert study.ask().suggest_float("x", 0, 1) == 0.5
    assert states(study) == ["running", "waiting"]


def test_a_scheduler_can_bring_its_own_sampler():
    class Lowest(ft.Sampler):
        def sample(self, study, trial, name, space):
            return space.low

    class Opinionated(Answers):
        def default_sampler(self):
            return Lowest()

    assert memory_study(scheduler=Opinionated(None)).ask().suggest_int("x", 3, 10**6) == 3
