"""Whatever a study says of a trial is true of the model that it hands back.

FORKTUNE_TEST_STUDIES=5000 runs that many seeded studies. Each rule that is broken is shown with the
simplest scenario that breaks it, which `act_out` takes as it is printed.
"""

import os
import traceback
from collections import defaultdict

import pytest
from toy_claims import Untrue
from toy_model import Habits
from toy_scenarios import Scenario, draw, smallest
from toy_user import act_out

STUDIES = int(os.environ.get("FORKTUNE_TEST_STUDIES", "25"))
STUDIES_PER_PAGE = 20


def test_all_that_a_study_says_is_true_of_its_models():
    broken, weights = defaultdict(list), 0
    for seed in range(STUDIES):
        try:
            weights += act_out(draw(seed), with_page=seed % STUDIES_PER_PAGE == 0)
        except Exception as error:
            broken[rule_of(error)].append(seed)
    assert not broken, "\n\n".join(described(*each) for each in broken.items())
    assert weights > STUDIES


def test_a_paused_trial_keeps_its_weights_while_better_trials_have_none():
    habits, actions = Habits(curve="overfits", save_every=2), (("run", 14), ("run", 0))
    assert act_out(Scenario(habits, "auto", horizon=8, seed=473, trials=4, actions=actions))


def test_a_replay_gives_its_last_weights_though_a_lower_horizon_scored_better():
    actions = (("run", 0), ("raise horizon", 2), ("run", 20))
    directions = ("minimize", "minimize")
    assert act_out(
        Scenario(Habits(), "auto forks", directions, horizon=9, trials=1, actions=actions)
    )


def test_a_schedule_keeps_the_past_of_a_donor_that_began_again():
    actions = (("run", 11), ("run", 19), ("resume", 72), ("run", 15))
    habits, directions = Habits(curve="overfits"), ("minimize", "minimize")
    assert act_out(
        Scenario(habits, "auto forks", directions, horizon=9, seed=596, trials=4, actions=actions)
    )


def test_a_fan_that_met_at_different_steps_takes_in_a_step_that_is_trained_again():
    habits, actions = (
        Habits(save_every=2, fates=("break unreported",), jitters=True),
        (("run", 11),),
    )
    act_out(Scenario(habits, "auto", replicates=2, seed=814, trials=2, actions=actions))


def test_a_raised_horizon_reopens_a_replicate_that_made_no_report_at_the_old_one():
    habits = Habits(report_every=3, reports_at_horizon=False, defaults=True)
    actions = (("enqueue", 47), ("run", 7), ("run", 5), ("raise horizon", 79), ("run", 11))
    assert act_out(Scenario(habits, "pb2", horizon=8, replicates=2, trials=2, actions=actions))


def test_a_returned_best_does_not_borrow_the_constraint_of_a_later_report():
    habits = Habits(returns="best", constraint="shrinks")
    actions = (("ask", 0), ("run", 0), ("raise horizon", 96), ("ask", 0))
    assert act_out(Scenario(habits, trials=6, constrains_later=True, actions=actions))


def test_a_model_saved_after_unreported_steps_does_not_replace_that_of_a_kept_result():
    habits = Habits(report_every=2, reports_at_horizon=False, saves="at the end", returns="current")
    actions = (("run", 0), ("raise horizon", 0), ("run", 0))
    assert act_out(Scenario(habits, trials=1, actions=actions))


def test_an_unfinished_fan_does_not_give_a_replicates_later_model_for_its_report():
    habits = Habits(
        saves="at the end", returns="current", fates=("break unreported",), defaults=True
    )
    accidents = (("stop run", 5),)
    act_out(Scenario(habits, replicates=2, seed=622, trials=1, accidents=accidents))


def test_a_replicate_that_stays_behind_a_raised_horizon_keeps_its_final_model():
    habits = Habits(saves="at the end", returns="other", fates=("break",))
    actions = (("enqueue", 44), ("ask", 20), ("prune instead", 0), ("raise horizon", 1), ("ask", 0))
    assert act_out(Scenario(habits, replicates=3, seed=164, trials=1, actions=actions))


def test_a_replicate_that_ends_sooner_the_second_time_is_not_scored_by_its_first():
    habits = Habits(fates=("break",), constraint="wavers", anneals=True)
    actions = (("enqueue", 38), ("run", 0), ("raise horizon", 0), ("ask", 0))
    act_out(Scenario(habits, score="best", replicates=3, trials=2, actions=actions))


def test_a_restored_fan_trains_all_replicates_to_a_horizon_that_was_raised_meanwhile():
    actions = (("ask", 0), ("raise horizon", 3), ("restore", 0), ("run", 15))
    accidents = (("stop trial", 11), ("discard", 30))
    act_out(Scenario(Habits(report_every=3), replicates=2, actions=actions, accidents=accidents))


@pytest.mark.parametrize(
    "story",
    [
        {"accidents": (("stop trial", 2),)},
        {"actions": (("run", 10), ("raise horizon", 38), ("fork", 92), ("ask", 0))},
    ],
)
def test_one_file_that_is_saved_over_for_a_refused_report_is_not_handed_out(story):
    act_out(Scenario(Habits(saves="one file"), trials=1, **story))


def rule_of(error):
    if isinstance(error, Untrue):
        return error.args[0]
    return f"{type(error).__name__} in {traceback.extract_tb(error.__traceback__)[-1].name}"


def described(rule, seeds):
    errors = []

    def breaks_it(scenario):
        try:
            act_out(scenario, with_page=seeds[0] % STUDIES_PER_PAGE == 0)
        except Exception as error:
            errors.extend([error] * (rule_of(error) == rule))
            return rule_of(error) == rule
        return False

    breaks_it(scenario := draw(seeds[0]))
    scenario = smallest(scenario, breaks_it)
    return f"{rule}, in {len(seeds)} studies, as with seed {seeds[0]}:\n{scenario}\n{errors[-1:]}"
