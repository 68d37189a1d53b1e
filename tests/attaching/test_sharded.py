"""Sharded models under `trial.attach`. The same loop in a plain process gives the right values."""

from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
import warm_ranks
from sharded_loop import ROWS, Network, factored, script, train

import forktune as ft
from forktune.trial import attempt_of

from support import ROOT, children, memory_study, run, states

pytestmark = pytest.mark.long
same = partial(pytest.approx, rel=1e-9)


@pytest.fixture(scope="module")
def program():
    with warm_ranks.launcher("sharded_loop") as program:
        yield program


@pytest.fixture
def on(program):
    return partial(program, train)


def trained(*stretches, horizon=6, **settings):
    """Train one trial for two steps with each objective, and to the end with the last."""
    study = memory_study(horizon=horizon, **settings)
    for number, objective in enumerate(stretches, 1):
        run(study, objective, trials=1, budget=2 * number if number < len(stretches) else horizon)
    assert states(study) == ["complete"], study.trials[0].reason
    return study


def told(study):
    return "\n".join(study.explain(trial.number) for trial in study.trials)


def test_a_pause_changes_nothing_and_a_plain_process_gets_the_scored_weights(on):
    study = trained(on(2), on(2), on(2), score="best")
    assert study.best.reports == trained(on(2)).best.reports
    state, plain = study.load_state(), trained(train, score="best").load_state()
    for keyword in ("model", "average"):
        torch.testing.assert_close(state[keyword], plain[keyword])
    torch.testing.assert_close(state["optimizer"]["state"], plain["optimizer"]["state"])

    saved = study.save("winner") / "checkpoint"
    assert {path.name for path in saved.iterdir()} == {f"{keyword}.pt" for keyword in state}
    (model := Network()).load_state_dict(torch.load(saved / "model.pt"))
    assert model(ROWS).item() == study.best.value

    shards = Path(study.fetch_checkpoint(), "forktune-shards")
    assert len(list(shards.glob("*.distcp"))) == 2
    with pytest.warns(UserWarning, match="single process"):
        dcp.load({"model": (model := Network()).state_dict()}, checkpoint_id=shards)
    assert model(ROWS).item() == study.best.value


def test_a_trial_resumes_on_other_ranks_and_meshes_or_unsharded(on):
    unsharded = partial(train, eager=True)
    stretches = [unsharded, on(2, eager=True), on(3), on(4, shape=[2, 2]), on(1), train]
    with pytest.warns(ft.ForktuneWarning) as said:
        study = trained(*stretches, horizon=12)
    assert any("saved on 2 ranks and now has 3" in str(each.message) for each in said)
    plain = trained(unsharded, horizon=12)
    assert study.best.reports == same(plain.best.reports)
    torch.testing.assert_close(study.load_state()["average"], plain.load_state()["average"])


def test_tensor_parallel_shards_travel_through_a_url(on, tmp_path):
    def wide(*stretches, **settings):
        study = memory_study(horizon=len(stretches), **settings)
        study.enqueue({"width": 8, "lr": 0.05, "unused": 0.0})
        for step, objective in enumerate(stretches, 1):
            run(study, objective, trials=1, budget=step)
        return study

    both = on(4, shape=[2, 2], split=True, eager=True)
    study = wide(both, on(2, eager=True), both, checkpoints=f"file://{tmp_path}/bucket")
    plain = wide(train, train, train)
    assert study.best.reports == same(plain.best.reports)
    torch.testing.assert_close(study.load_state()["model"], plain.load_state()["model"])
    weights = torch.load(study.save("winner") / "checkpoint/model.pt")
    torch.testing.assert_close(weights, plain.load_state()["model"])


def test_new_ranks_draw_their_own_numbers_and_moments_may_have_other_shapes(program):
    study = trained(*(program(factored, ranks) for ranks in (2, 2, 3)))
    assert study.best.reports == same(trained(program(factored, 2)).best.reports)
    draws = [Path(f"draws-3-{rank}").read_text() for rank in range(3)]
    assert len({*" ".join(draws).split()}) == 3 * 2 * 2


def population(objective, restart=None, **settings):
    study = memory_study(horizon=4, scheduler=ft.Pbt(2, sync=True, restart=restart), **settings)
    run(study, objective, trials=5)
    return study


@pytest.mark.parametrize("restart", [None, ft.ShrinkPerturb(0.5, 0.25)])
def test_children_train_at_their_own_values_and_the_rehearsal_passes(on, restart):
    study, plain = (population(each, restart, rehearse=not restart) for each in (on(2), train))
    assert children(study)
    for trial, expected in zip(study.trials, plain.trials, strict=True):
        assert (trial.params, trial.reports) == (expected.params, same(expected.reports))
    assert restart or "the same next report" in told(study)


def test_the_rehearsal_names_a_sharded_optimizer_that_was_not_attached(on):
    with pytest.raises(ft.ForktuneError, match="`optimizer`"):
        population(on(2, attached=False))


def test_a_side_run_on_other_ranks_is_not_compared(on):
    def objective(trial):
        is_side_run = attempt_of(trial).assignment.side_run_until is not None
        return (on(2, eager=True) if is_side_run else partial(train, eager=True))(trial)

    assert "could not be compared: it was saved on 1 rank" in told(population(objective))


def test_a_fork_freezes_only_what_changes_nothing_or_changes_a_shape(on):
    objective = on(2, digits=-1)  # All scores tie, so only the saved state can tell.
    study = memory_study(horizon=2, scheduler=ft.Pbt(2), rehearse=False)
    run(study, objective, trials=1, budget=1)
    for change in ({"lr": 0.05}, {"unused": 0.1}, {"width": 10}):
        study.fork(0, change)
    with pytest.warns(ft.ForktuneWarning):
        run(study, objective, trials=1)
    frozen = {finding.parameter for finding in study.advise() if finding.kind == "frozen"}
    assert frozen == {"unused", "width"}


def test_the_manuals_script_pauses_and_its_weights_load(program):
    page = (ROOT / "docs/sharded.md").read_text()
    Path("train.py").write_text(page.split('title="train.py"')[1].split("```")[0])
    study = trained(program(script, 2), program(script, 2), horizon=3)
    assert study.best.value < study.best.reports[1]
    assert torch.load(study.save("winner") / "checkpoint/model.pt")["0.weight"].shape == (64, 8)


def test_a_damaged_shard_of_any_rank_is_noticed(on):
    study = trained(on(2), horizon=1)
    shard = Path(study.fetch_checkpoint(), "forktune-shards/__1_0.distcp")
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(ft.NoResultError, match=r"__1_0\.distcp has changed"):
        study.load_state()


def test_shards_in_a_state_are_refused(on):
    with pytest.raises(ft.RunFailedError, match=r"only trial\.attach can save"):
        trained(on(2, state=True))
