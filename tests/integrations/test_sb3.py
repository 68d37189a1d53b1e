from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize
from torch.nn.utils import parameters_to_vector

import forktune as ft
from forktune.integrations.sb3 import learn, restore

from support import children, memory_study, run, states

OFF_POLICY = {"learning_starts": 8, "batch_size": 8, "train_freq": 8, "buffer_size": 1000}


def tiny(**options):
    return {"device": "cpu", "policy_kwargs": {"net_arch": [8]}} | options


def ppo(rate, seed=0):
    env = VecNormalize(make_vec_env("CartPole-v1", 2, env_kwargs={"max_episode_steps": 12}))
    return PPO("MlpPolicy", env, rate, n_steps=16, batch_size=32, n_epochs=1, seed=seed, **tiny())


def dqn(rate, seed=0):
    return DQN("MlpPolicy", "CartPole-v1", rate, seed=seed, **tiny(**OFF_POLICY))


def sac(rate, seed=0, **options):
    return SAC("MlpPolicy", "Pendulum-v1", rate, seed=seed, **tiny(**OFF_POLICY), **options)


def her(rate, seed=0):
    env, kind = BitFlippingEnv(3, max_steps=3), {"replay_buffer_class": HerReplayBuffer}
    return DQN("MultiInputPolicy", env, rate, seed=seed, **kind, **tiny(**OFF_POLICY))


def weights(model):
    return parameters_to_vector(model.policy.parameters()).detach().clone()


def size(model):
    return float(weights(model).abs().sum())


def suggest_rate(trial):
    return trial.suggest_float("lr", 1e-4, 1e-2)


def with_ppo(trial, watch):
    def callback(local, _):
        watch(local["self"].num_timesteps)
        return True

    learn(trial, ppo(suggest_rate(trial), trial.seed), every=32, callback=callback)


class AtStart(BaseCallback):
    def __init__(self, look):
        super().__init__()
        self._look = look

    def _on_training_start(self):
        self._look(self.model)

    def _on_step(self):
        return True


def test_a_killed_run_resumes_from_its_checkpoint(killed_study):
    study, stepped = killed_study(with_ppo, at=110, interval=64, horizon=160), []
    before = study.trials[0].reports
    assert list(before) == [32, 64, 96]
    run(study, lambda trial: with_ppo(trial, stepped.append), trials=1)
    assert (states(study), stepped) == (["complete"], list(range(66, 161, 2)))
    assert list(study.best.reports) == [32, 64, 96, 128, 160]
    final = restore(ppo(0.1), study.load_state())
    assert [int(state["step"]) for state in final.policy.optimizer.state.values()] == [5] * 8
    assert study.best.value == pytest.approx(np.mean([e["r"] for e in final.ep_info_buffer]))


@pytest.mark.parametrize("build", [ppo, dqn, sac])
def test_a_child_steps_at_its_own_rate_from_the_donors_weights(population, build):
    rates, first = {}, {}

    def objective(trial):
        lr = suggest_rate(trial)
        model = build(lambda remaining: lr * (0.5 + remaining), trial.seed)

        def note(optimizer, *_):
            used = model.num_timesteps, optimizer.param_groups[0]["lr"]
            rates.setdefault(trial.number, set()).add(used)

        parts = (model.actor, model.critic) if build is sac else (model.policy,)
        for part in parts:
            part.optimizer.register_step_pre_hook(note)
        start = AtStart(lambda model: first.setdefault(trial.number, size(model)))
        learn(trial, model, every=32, score=size, callback=start)

    run(study := population(32), objective, trials=5)
    (child,) = children(study)
    donor = study.trials[child.parent]
    assert child.params != donor.params
    assert (first[child.number], list(child.reports)) == (donor.reports[32], [64])
    assert min(rates[child.number])[0] > 32
    for step, rate in rates[child.number]:
        assert rate == pytest.approx(child.params["lr"] * (1.5 - step / 64))


def test_a_child_has_its_own_settings(population):
    seen = {}

    def objective(trial):
        entropy, gamma, decay = (trial.suggest_float(name, 0.1, 0.9) for name in "abc")
        model = sac(1e-3, ent_coef=entropy, gamma=gamma)
        (group,) = model.actor.optimizer.param_groups
        group["weight_decay"] = decay
        learn(trial, model, every=16, score=size)
        decay = model.actor.optimizer.param_groups[0]["weight_decay"]
        seen[trial.number] = {"a": float(model.ent_coef_tensor), "b": model.gamma, "c": decay}

    run(study := population(16), objective, trials=5)
    (child,) = children(study)
    assert seen[child.number] == pytest.approx(child.params)


def what_it_learnt(model):
    learnt = [weights(model), torch.get_rng_state(), np.random.get_state()[1], model._n_updates]
    learnt += [model.num_timesteps, len(model.ep_info_buffer or ())]
    if isinstance(model, PPO):
        return [*learnt, model.env.ret_rms.var]
    buffer = model.replay_buffer
    rows = buffer.observations
    learnt += [buffer.pos, rows["observation"] if isinstance(rows, dict) else rows, buffer.rewards]
    return [*learnt, model.log_ent_coef.item() if isinstance(model, SAC) else model._n_calls]


@pytest.mark.filterwarnings("ignore:The last trajectory")
@pytest.mark.parametrize("build", [ppo, dqn, sac, her])
def test_a_resume_has_all_that_was_learnt(build):
    saved, loaded, first_observations = [], [], []

    def score(model):
        saved.append([np.asarray(each).copy() for each in what_it_learnt(model)])
        return 0

    def look(model):
        loaded.append([np.asarray(each).copy() for each in what_it_learnt(model)])
        first_observations.append(repr(model._last_original_obs) + repr(model._last_obs))

    def objective(trial):
        learn(trial, build(1e-2), every=32, score=score, callback=[AtStart(look)])

    study = memory_study(horizon=64)
    run(study, objective, budget=32)
    run(study, objective, trials=1)
    assert states(study) == ["complete"]
    np.testing.assert_equal(loaded[1], saved[0])
    assert build is her or first_observations[0] != first_observations[1]


def test_shrink_and_perturb_gives_a_child_its_donors_weights_shrunk(population):
    saved, loaded = {}, {}

    def objective(trial):
        def score(model):
            saved.setdefault(trial.number, weights(model))
            return size(model)

        def look(model):
            loaded.setdefault(trial.number, (weights(model), len(model.policy.optimizer.state)))

        learn(trial, ppo(suggest_rate(trial)), every=32, score=score, callback=AtStart(look))

    run(study := population(32, restart=ft.ShrinkPerturb(0.4, 0.1)), objective, trials=5)
    (child,) = children(study)
    start, moments = loaded[child.number]
    torch.testing.assert_close(start, 0.4 * saved[child.parent] + 0.1 * weights(ppo(0.1)))
    assert moments == 0


def test_a_stop_ends_training_in_order():
    seen = []

    class AtEnd(AtStart):
        def _on_training_end(self):
            seen.append("ended")

    def objective(trial):
        learn(trial, ppo(1e-3), every=50, callback=AtEnd(id))
        seen.append("returned")

    run(study := memory_study(horizon=1000), objective, budget=100)
    assert (seen, states(study), list(study.best.reports)) == (["ended"], ["waiting"], [64, 128])


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="pass score="):
        learn(memory_study(horizon=8).ask(), sac(1e-3), every=8)
    with pytest.raises(ValueError, match="total_timesteps"):
        learn(memory_study().ask(), ppo(1e-3), every=8)
    with pytest.raises(ValueError, match="Build a new one"):
        learn(memory_study(horizon=64).ask(), ppo(1e-3).learn(32), every=8)


def test_each_trial_has_its_own_tensorboard_run_and_lost_statistics_are_warned_of():
    def objective(trial):
        env = VecNormalize(make_vec_env("CartPole-v1"))
        model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, tensorboard_log="tb")
        learn(trial, model, every=64, score=lambda _: 0)

    run(study := memory_study(horizon=64), objective, trials=2)
    assert sorted(path.name for path in Path("tb").iterdir()) == ["PPO_trial_0_0", "PPO_trial_1_0"]
    with pytest.warns(ft.ForktuneWarning, match="no VecNormalize"):
        restore(PPO("MlpPolicy", "CartPole-v1"), study.load_state())
