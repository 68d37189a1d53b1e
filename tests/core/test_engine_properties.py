"""The engine under random interleavings, checked after every request against a simple model."""

import math
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from random import Random

import pytest
from msgspec.structs import replace

import forktune as ft
from forktune.core import codec, engine, events, requests, snapshot, standings
from forktune.core.engine.params import with_draw
from forktune.core.fold import apply
from forktune.core.result import result_of
from forktune.core.settings import Limits, Settings
from forktune.core.view import StudyView
from forktune.driver.plugins import PluginFinder
from forktune.results.verify import verify
from forktune.schedulers import FanReportMode, Resume, Stop

HORIZON, INTERVAL = 12, 3
SPACE = ft.Float(0.1, 1.0)


class Whimsical(ft.Scheduler):
    """Uses every decision and command, by chance."""

    def on_report(self, study, trial, step, values):
        rng = study.rng(trial.number, step)
        donor = rng.randrange(len(study.trials))
        return rng.choices(
            [
                ft.Continue(),
                ft.Pause("p"),
                ft.Prune("x"),
                ft.Fork(donor, {}, "f", replace=step > 6),
            ],
            weights=[10, 3, 1, 2],
        )[0]

    def fan_report_mode(self):
        return FanReportMode.AGGREGATE

    def on_trial_end(self, study, trial):
        rng = study.rng(trial.number, "end")
        return [Stop(rng.randrange(len(study.trials)), "s")] if rng.random() < 0.2 else []

    def resume_candidates(self, study):
        return [Resume(number, "r") for number in study.by_state[ft.TrialState.PAUSED]]


SCHEDULERS = {
    "pbt": ft.Pbt(INTERVAL, bottom_fraction=0.4, top_fraction=0.3),
    "additive": ft.Pbt(INTERVAL, bottom_fraction=0.4, top_fraction=0.3, replace=False),
    "fresh": ft.Pbt(
        INTERVAL, bottom_fraction=0.4, top_fraction=0.4, restart=ft.Fresh(), tie_break="oldest"
    ),
    "sync": ft.Pbt(INTERVAL, bottom_fraction=0.4, top_fraction=0.3, sync=True),
    "whimsical": Whimsical(),
    "promotion": ft.PromotionAsha(1, 2),
    "patient": ft.Patient(ft.HyperbandPruner(1, 2), 1),
    "freeze-thaw": ft.FreezeThaw(min_points=3),
    "auto": ft.Auto(),
    "auto with forks": ft.Auto(fork=True),
    "median": ft.MedianPruner(min_trials=1),
    "pasha": ft.Pasha(1, 2),
}
PAUSING = {"promotion", "freeze-thaw", "auto", "auto with forks", "pasha"}
CHANGING = (requests.Discard, requests.Restore)
SEEDS = int(os.environ.get("FORKTUNE_TEST_SEEDS", "2"))


@dataclass
class Held:
    """What a worker believes that it holds."""

    work: requests.Assignment
    step: int
    trained: int = 0
    taken_away: bool = False


def fold(log):
    view = StudyView()
    for event in log:
        apply(view, event)
    return view


def fingerprint(view):
    state = {name: value for name, value in vars(view).items() if not name.startswith("_")}
    rankings = [list(view.ranking(level)) for level in range(1, HORIZON + 1)]
    # A set's order depends on how it was made.
    return re.sub(
        r"gone=\{(.*?)\}", lambda set_: str(sorted(set_[1].split(", "))), repr((state, rankings))
    )


class World:
    def __init__(self, scheduler, seed, replicates, **settings):
        self.rng = Random(seed)
        self.scheduler = scheduler
        self.plugins = PluginFinder(scheduler)
        self.limits = Limits(
            trials=self.rng.randint(4, 8),
            budget=self.rng.choice([None, 30 * replicates, 60 * replicates]),
            max_forks=self.rng.choice([1, 6]),
        )
        self.view, self.log, self.held = StudyView(), [], []
        self.disk, self.acknowledged, self.old_requests = set(), {}, []
        self.spent, self.seen = 0, Counter()
        recipes = {"scheduler": scheduler.recipe(), "sampler": ft.RandomSampler().recipe()}
        settings = Settings(
            name="s",
            uid="u",
            horizon=HORIZON,
            seed=seed,
            replicates=replicates,
            **recipes,
            **settings,
        )
        self.send(requests.Configure(settings, frozenset()))

    def send(self, request):
        reply, turn = self.handle(request)
        self.check(turn.events)
        if self.view.position % 10 == 0:
            self.carry_on_from_a_snapshot()
        if self.rng.random() < 0.25 and not isinstance(request, requests.Sweep):
            again, turn = self.handle(request)
            assert turn.events == []
            # These two answer with the trials that they changed.
            assert repr(again) == repr(reply) or isinstance(request, CHANGING)
            self.seen["retried"] += 1
        return reply

    def handle(self, request):
        if isinstance(request, requests.Suggest):
            request = with_draw(self.view, self.plugins, request, lambda n: fold(self.log[:n]))
        turn = engine.Turn(self.view, self.plugins, self.limits)
        try:
            reply = engine.handle(turn, request)
        except ft.ForktuneError:
            assert turn.events == []
            raise
        self.log += [codec.decode(codec.encode(event)) for event in turn.events]
        return reply, turn

    def carry_on_from_a_snapshot(self):
        data = snapshot.pack(self.view, 7)
        restored, checksum = snapshot.unpack(data)
        assert (fingerprint(restored), checksum) == (fingerprint(self.view), 7)
        self.view = snapshot.unpack(data)[0]  # With its curves still packed.

    def check(self, new_events):
        view = self.view
        assert fingerprint(fold(self.log)) == fingerprint(view)
        for event in new_events:
            self.seen[type(event).__name__] += 1
            if isinstance(event, events.CheckpointsDeleted):
                self.disk -= set(event.refs)
            if isinstance(event, events.Forked):
                assert {checkpoint.ref for checkpoint in event.checkpoints} <= self.disk
                assert not view.trials[event.parent].discarded
        self.check_view(view)

    def check_view(self, view):
        owned = [attempt[:2] for attempt in view.open_attempts]
        assert len(owned) == len(set(owned))
        assert {number for number, _ in owned} == {
            t.number for t in view.trials if t.state == "running"
        }
        started = [t for t in view.trials if t.parent is None and t.replicas[0].attempts]
        assert len(started) <= self.limits.trials
        assert sum(trial.parent is not None for trial in view.trials) <= self.limits.max_forks
        self.check_needed_checkpoints()

    def check_needed_checkpoints(self):
        trials = self.view.trials
        last_saved = {
            (event.trial, event.replicate): event.checkpoint
            for event in self.log
            if isinstance(event, events.Reported) and event.checkpoint
        }
        replicates, needed = range(self.view.settings.replicates), []
        for trial in (trial for trial in trials if not trial.state.finished):
            pinned = dict(enumerate(trial.origin.checkpoints if trial.origin else ()))
            needed += [last_saved.get((trial.number, i), pinned.get(i)) for i in replicates]
        needed += [a.checkpoint for a in self.view.open_attempts.values()]
        if complete := [t for t in trials if t.state == "complete"]:
            best = min(complete, key=lambda t: t.final_values).number
            needed += [last_saved[best, i] for i in replicates]
        # Whoever is in the top set now must be able to donate.
        if isinstance(self.scheduler, ft.Pbt) and not (
            self.scheduler.restart or self.scheduler.sync
        ):
            for boundary in range(INTERVAL, HORIZON, INTERVAL):
                ranking = list(self.view.ranking(boundary))
                for number, step, value in ranking[
                    : int(self.scheduler.top_fraction * len(ranking))
                ]:
                    no_donor = math.isnan(value) or max(trials[number].steps_at(step)) >= HORIZON
                    assert no_donor or not trials[number].checkpoint_is_gone(step)
        assert {checkpoint.ref for checkpoint in needed if checkpoint} <= self.disk

    def claim(self):
        over_budget = self.limits.budget is not None and self.spent >= self.limits.budget
        reply = self.send(requests.Claim(f"token {self.rng.random()}", "owner"))
        if isinstance(reply, requests.Assignment):
            assert not over_budget
            for rival in self.held:
                if rival.work.attempt[:2] == reply.attempt[:2]:
                    assert rival.taken_away or self.view.attempt(rival.work.attempt).decision.stops
            assert reply.checkpoint is None or reply.checkpoint.ref in self.disk
            self.spent += 1
            self.held.append(Held(reply, reply.start_step))
            self.send(requests.Suggest(reply.attempt, "lr", SPACE))
        return reply

    def advance(self, held):
        attempt, horizon = held.work.attempt, self.view.horizon
        if held.step >= horizon:
            self.held.remove(held)
            return self.send(requests.Finish(attempt))
        # The same for every attempt at a trial, as the steps of real training are.
        rng = Random(f"{self.view.settings.seed} {attempt[:2]} {held.step}")
        step = min(held.step + rng.choice([1, 1, 2, 4]), horizon)
        value = rng.choice([rng.random(), rng.random(), rng.random(), 0.5, math.inf, math.nan])
        was_running = attempt in self.view.open_attempts
        request = requests.Report(attempt, step, (value,), can_save=True)
        if isinstance(reply := self.send(request), requests.SaveFirst):
            checkpoint = events.Checkpoint(f"{attempt}@{step}", managed=True)
            self.disk.add(checkpoint.ref)
            reply = self.send(request := requests.Report(attempt, step, (value,), None, checkpoint))
        self.old_requests.append(request)
        if was_running:
            self.acknowledged[(*attempt[:2], step)] = value
            self.spent += step - held.step - (held.trained == 0)
            held.trained, held.step = held.trained + 1, step
        if self.limits.budget is not None and self.spent >= self.limits.budget and step < horizon:
            assert reply.stops
        if reply.stops:
            self.held.remove(held)
        return reply

    def act(self):
        action = self.rng.choices(
            ["claim", "advance", "fail", "lose", "sweep", "resend", "enqueue"],
            weights=[15, 65, 1, 4, 10, 4, 1],
        )[0]
        if action == "sweep":
            self.send(requests.Sweep())
        elif action == "enqueue":
            self.send(requests.Enqueue({"lr": 0.5}, f"token {self.rng.random()}"))
        elif action == "resend" and self.old_requests:
            request = self.rng.choice(self.old_requests)
            attempt = self.view.attempt(request.attempt)
            if not attempt.lost:
                assert self.handle(request)[1].events == []
        elif action == "claim" or not self.held:
            self.claim()
        else:
            self.act_on(self.rng.choice(self.held), action)
        assert self.view.steps_spent == self.spent

    def act_on(self, held, action):
        attempt = held.work.attempt
        if held.taken_away:
            self.held.remove(held)
            with pytest.raises(ft.StaleAttemptError):
                self.send(requests.Report(attempt, HORIZON, (0.0,)))
            self.seen["fenced"] += 1
        elif action == "fail":
            self.held.remove(held)
            self.send(requests.Fail(attempt, "It raised."))
        elif action == "lose" and attempt in self.view.open_attempts:
            self.send(requests.Release(attempt, "It was lost.", counts=self.rng.random() < 0.7))
            held.taken_away = True
        else:
            self.advance(held)

    def finish(self):
        """With the budget lifted and no more faults, the study must come to an end."""
        self.limits = Limits(self.limits.trials, None, self.limits.max_forks)
        while self.held or not isinstance(self.claim(), requests.Done):
            self.act_on(self.held[0], "advance")


def standings_of(view):
    top = [trial.number for trial in standings.top(view)]
    return view.leaders, top, standings.worth_keeping(view), standings.furthest_complete(view)


class SteeredWorld(World):
    """A user also stops, resumes, forks, discards and adds trials, and changes the settings."""

    def check_view(self, view):
        for trial in view.trials:
            assert not trial.discarded or trial.state.finished
            assert (
                trial.discarded or trial.parent is None or not view.trials[trial.parent].discarded
            )
        for level in range(1, HORIZON):
            assert all(view.trials[each.trial].counts for each in list(view.ranking(level)))
        kept = standings_of(view)
        view.drop_index(standings._Standings)
        assert kept == standings_of(view)
        if best := standings.best(view):
            assert best.counts
            assert result_of(view, best).feasible
        assert {a.checkpoint.ref for a in view.open_attempts.values() if a.checkpoint} <= self.disk

    def advance(self, held):
        if self.rng.random() < 0.02:
            self.send(
                requests.SetConstraint(
                    held.work.attempt, "size", self.rng.choice([-1.0, -1.0, 1.0])
                )
            )
        return super().advance(held)

    def act(self):
        if self.rng.random() < 0.85 or not self.view.trials:
            return super().act()
        rng, token = self.rng, f"token {self.rng.random()}"
        number = rng.randrange(len(self.view.trials))
        result = requests.Result({"lr": 0.3}, rng.choice([None, (rng.random(),)]), {3: (0.4,)})
        changed = rng.choice([{"horizon": min(self.view.horizon + 2, 20)}, {"keep_best": 2}])
        request = rng.choice(
            [
                requests.StopTrial(number),
                requests.ResumeTrial(number),
                requests.Discard((number,), "a leak"),
                requests.Restore((number,)),
                requests.Restore(tuple(t.number for t in self.view.trials if t.discarded)),
                requests.ForkByHand(number, {"lr": 0.2}, None, token),
                requests.Add((result,), token, (None,)),
                requests.Sweep(keep_spare=False, keep_paused=False),
                requests.Configure(replace(self.view.settings, **changed), frozenset(changed)),
            ]
        )
        with suppress(ft.InvalidArgumentError):
            self.send(request)
        return None


def steered_cases():
    """Each scheduler meets both scores: one alone, and the other in a fan."""
    for index, name in enumerate(SCHEDULERS):
        alone, in_a_fan = ("best", "last") if index % 2 else ("last", "best")
        yield name, 1, alone
        yield pytest.param(name, 2, in_a_fan, marks=pytest.mark.long)


@pytest.mark.parametrize(("name", "replicates", "score"), list(steered_cases()))
def test_a_steered_study_verifies_and_never_sticks(name, replicates, score):
    seen = Counter()
    for seed in range(SEEDS if replicates == 1 else SEEDS // 2):
        world = SteeredWorld(SCHEDULERS[name], seed, replicates, score=score)
        for _ in range(130 * replicates):
            world.act()
        world.finish()
        view = world.view
        assert not any([view.open_attempts, view.ready, view.released])
        unfinished = [
            t for t in view.trials if not t.state.finished and t.number not in view.enqueued
        ]
        assert {trial.state for trial in unfinished} <= ({"paused"} if name in PAUSING else set())
        assert not any(trial.protected for trial in unfinished)
        verify(world.log, world.plugins)
        seen += world.seen
    assert all(seen[kind] for kind in ("TrialDiscarded", "Resumed", "Added"))


@pytest.mark.slow
@pytest.mark.parametrize("name", SCHEDULERS)
@pytest.mark.parametrize(
    ("replicates", "seeds"), [(1, 6), pytest.param(2, 5, marks=pytest.mark.long)]
)
def test_the_invariants_hold_after_every_request(name, replicates, seeds):
    seen = Counter()
    for seed in range(seeds):
        world = World(SCHEDULERS[name], seed, replicates)
        for _ in range(150 * replicates):
            world.act()
        world.finish()
        trials = world.view.trials
        may_rest = {"paused"} if name in PAUSING else set()
        started = [trial for trial in trials if trial.number not in world.view.enqueued]
        assert {trial.state for trial in started if not trial.state.finished} <= may_rest
        seen["verified"] += verify(world.log, world.plugins)
        stored = {
            (trial.number, index, step): value
            for trial in trials
            for index, replica in enumerate(trial.replicas)
            for step, value in replica.curve.by_step().items()
        }
        assert repr(sorted(stored.items())) == repr(sorted(world.acknowledged.items()))
        seen += world.seen
    expected = [
        "Decided",
        "Released",
        "CheckpointsDeleted",
        "Ended",
        "retried",
        "fenced",
        "verified",
    ]
    expected += ["Forked"] * (SCHEDULERS[name].forks is not False and name != "auto with forks")
    assert [happening for happening in expected if not seen[happening]] == []
