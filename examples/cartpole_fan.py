"""A CartPole agent, tuned on a fan of three seeds and checked on fresh ones. Needs gymnasium."""

import gymnasium as gym
import numpy as np

import forktune as ft

ENVIRONMENTS = 4
ROLLOUT = 32


class Agent:
    """A logistic policy, learnt by policy gradient. It holds its environments too."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.env = gym.make_vec("CartPole-v1", ENVIRONMENTS, "vector_entry_point")
        self.observations, _ = self.env.reset(seed=seed)
        self.weights = np.zeros(4)
        self.steps = self.falls = 0.0

    def update(self, lr, discount):
        gradients, falls = [], []
        for _ in range(ROLLOUT):
            features = self.observations * [1, 1, 10, 1]
            chance = (1 + np.tanh(features @ self.weights / 2)) / 2
            actions = (self.rng.random(ENVIRONMENTS) < chance).astype(int)
            gradients.append((actions - chance)[:, None] * features)
            self.observations, _, fell, _, _ = self.env.step(actions)
            falls.append(fell)
        returns = np.zeros((ROLLOUT + 1, ENVIRONMENTS))
        for step in reversed(range(ROLLOUT)):
            returns[step] = np.where(falls[step], -1, discount * returns[step + 1])
        advantages = returns[:-1] - returns[:-1].mean(axis=1, keepdims=True)
        gradient = (advantages[..., None] * np.array(gradients)).mean(axis=(0, 1))
        self.weights += lr * gradient / (advantages.std() + 1e-8)
        self.steps = 0.7 * self.steps + ROLLOUT * ENVIRONMENTS
        self.falls = 0.7 * self.falls + np.sum(falls)

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)

    def score(self):
        """Steps for each recent fall, which an episode's length of 500 bounds."""
        return self.steps / max(self.falls, self.steps / 500)


def train(trial: ft.Trial) -> None:
    lr = trial.suggest_float("lr", 0.01, 1000, log=True)
    lookahead = trial.suggest_float("lookahead", 2, 200, log=True)
    agent = Agent(trial.seed)
    trial.attach(agent=agent)  # With its environments and generator, so a pause changes nothing.
    for update in trial.steps():
        agent.update(lr, discount=1 - 1 / lookahead)
        trial.report(agent.score(), update)


if __name__ == "__main__":
    study = ft.Study(
        "cartpole",
        direction="maximize",
        unit="update",
        horizon=40,
        replicates=3,
        scheduler=ft.Pbt(interval=5, sync=True),
    )
    study.run(train, trials=10, workers=2)
    print(f"Each tuning seed's score: {study.best.replicate_values}")
    print(study.validate(train, seeds=5))
