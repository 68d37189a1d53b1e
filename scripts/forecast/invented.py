"""Invented tasks: random maps from points of the unit cube to learning curves.

One direction of the space sets the pace of learning, and bowls set the floor. A task may add any
of: a cost of haste, overfitting, a plateau at the start, a slow second phase, a wandering pace, a
late drop, divergence, noise and ties.
"""

import numpy as np


class Task:
    def __init__(self, rng, horizon):
        def spread(low, high):
            return float(np.exp(rng.uniform(np.log(low), np.log(high))))

        def sometimes(chance, value):
            return value if rng.random() < chance else 0.0

        def direction():
            weights = rng.standard_normal(size) * rng.dirichlet(np.full(size, 0.5))
            return weights / np.linalg.norm(weights) * 12**0.5  # A deviation of 1 over the cube.

        self.rng, self.horizon = rng, horizon
        self.dimensions = size = int(rng.integers(1, 11))
        self.pace, self.capacity, self.delay = direction(), direction(), direction()
        self.centre, self.bowls = rng.uniform(-0.5, 0.5, size), rng.dirichlet(np.full(size, 0.6))
        self.tilt, self.depth, self.power = direction(), spread(0.02, 1.5), rng.uniform(0.5, 1.3)
        # How many times over the median trial has done its learning at the horizon.
        self.usual_pace, self.pace_spread = spread(0.3, 30), sometimes(0.9, spread(0.3, 3))
        self.best_pace, self.haste = spread(2, 30), sometimes(0.7, spread(0.005, 0.3))
        self.shape, self.bend = rng.choice(3, p=[0.35, 0.3, 0.35]), rng.uniform(0.4, 1.5)
        self.overfit, self.onset = sometimes(0.5, spread(0.01, 0.6)), spread(1.5, 15)
        self.drop, self.diverges = (
            sometimes(0.2, spread(0.02, 0.3)),
            sometimes(0.3, spread(10, 300)),
        )
        self.noise, self.memory = sometimes(0.9, spread(0.001, 0.12)), rng.uniform(0, 0.9)
        self.luck, self.starts = (
            sometimes(0.8, spread(0.03, 0.6)),
            sometimes(0.5, spread(0.002, 0.2)),
        )
        self.noise_at_start, self.warp = spread(0.03, 2), sometimes(0.5, rng.uniform(-1.5, 2.5))
        # Whether the floor shows from the start, and whether overfitting grows without end.
        self.offset, self.runaway = sometimes(0.2, spread(0.2, 30)), sometimes(0.3, spread(0.05, 1))
        # Whether learning has a second, slower part, and whether its pace wanders.
        self.slow_part, self.slower = sometimes(0.5, rng.uniform(0.05, 0.5)), spread(3, 30)
        self.wander = sometimes(0.6, spread(0.15, 0.8))
        self.grain = sometimes(0.2, spread(0.001, 0.05))

    def left(self, done, bend):
        """Return the share of the loss that is still to go: an exponential, a power or an S."""
        if self.shape == 0:
            return np.exp(-(done ** min(self.bend + 0.2, 1.1)))
        return (1 + 3 * done) ** -self.bend if self.shape == 1 else 1 / (1 + done ** (2 * bend))

    def curves(self, points):
        """Return a row of losses for each point. They start near 1, and the best end near 0."""
        rng, x, time = self.rng, points - 0.5, np.arange(1, self.horizon + 1) / self.horizon

        def luck(size=1.0):
            return size * self.luck * rng.standard_normal((len(x), 1))

        def along(direction):
            return (x @ direction)[:, None]

        pace = self.usual_pace * np.exp(self.pace_spread * along(self.pace) + luck())
        bowl = 4 * ((x - self.centre) ** 2 @ self.bowls)[:, None]
        bowl += 0.1 * ((x - self.centre) @ self.tilt)[:, None] ** 2
        haste = np.logaddexp(0, 2 * np.log(pace / self.best_pace)) / 2
        floor = self.depth * bowl**self.power * np.exp(luck(0.7)) + self.haste * haste**1.5
        floor = 1.05 * np.tanh(floor)
        # Early steps turn the pace most, so it wanders alike between any two rungs.
        turns = rng.standard_normal((len(x), self.horizon)) / np.sqrt(time * self.horizon)
        walk = np.cumsum(turns, axis=1)
        done = pace * np.cumsum(np.exp(self.wander * walk), axis=1) / self.horizon
        bend = self.bend * np.exp(0.2 * along(self.delay))
        left = (1 - self.slow_part) * self.left(done, bend)
        left += self.slow_part * self.left(done / self.slower, bend)
        start = 1 + self.starts * (along(self.delay) + rng.standard_normal((len(x), 1))) / 2
        loss = floor + (start - floor) * left + self.offset * floor * left
        capacity = np.exp(0.7 * along(self.capacity) + luck())
        excess = np.log1p((done / self.onset) ** 2) / 2 + self.runaway * np.minimum(
            done / self.onset, 30
        )
        loss += self.overfit * capacity * excess
        loss += self.drop * (0.3 + haste) * (1 - left) * np.minimum(1 + np.cos(np.pi * time), 1.5)
        shocks = rng.standard_t(5, loss.shape)
        for step in range(1, self.horizon):
            shocks[:, step] = (
                self.memory * shocks[:, step - 1] + (1 - self.memory**2) ** 0.5 * shocks[:, step]
            )
        size = self.noise * np.exp(luck()) * (1 + haste / 2)
        loss += size * shocks * (1 - left + self.noise_at_start * left) / 2
        if self.diverges:
            blown = done * np.exp(3 * luck()) > self.diverges * time**0.5
            loss = np.where(blown, start + np.abs(shocks), loss)
        if self.warp:
            loss = np.expm1(self.warp * np.minimum(loss, 5)) / np.expm1(self.warp)
        return np.round(loss / self.grain) * self.grain if self.grain else loss
