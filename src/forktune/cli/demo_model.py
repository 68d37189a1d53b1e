"""The demo's network and objective: a small classifier of handwritten digits, in NumPy.

The data is the UCI Optical Recognition of Handwritten Digits set (E. Alpaydin and C. Kaynak,
1998), as scikit-learn ships it.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from forktune.trial import Trial

Array: TypeAlias = NDArray[Any]

_LAYERS = (64, 128, 64, 10)
_BATCH = 32
_MOMENTUM = 0.9


class Split(NamedTuple):
    images: Array
    labels: Array

    def shifted(self, rng: np.random.Generator, copies: int = 1) -> "Split":
        """Return copies of the images, each moved by up to one of its eight pixels either way."""
        squares = np.tile(self.images, (copies, 1)).reshape(-1, 8, 8)
        padded = np.pad(squares, ((0, 0), (1, 1), (1, 1)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (8, 8), axis=(1, 2))
        down, right = rng.integers(3, size=(2, len(squares)))
        images = windows[np.arange(len(squares)), down, right].reshape(len(squares), -1)
        return Split(images, np.tile(self.labels, copies))


class Network:
    """Weights, momentum and random generator: all that a fork or a resumed trial carries on from.

    It holds no hyperparameter, so loading a donor's cannot undo a mutation.
    """

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.weights = [
            self.rng.normal(0, (2 / inputs) ** 0.5, (inputs, outputs))
            for inputs, outputs in pairwise(_LAYERS)
        ]
        self.biases = [np.zeros(outputs) for outputs in _LAYERS[1:]]
        self.velocities = [np.zeros_like(array) for array in (*self.weights, *self.biases)]

    def train_epoch(self, data: Split, lr: float, weight_decay: float, noise: float) -> None:
        order = self.rng.permutation(len(data.labels))
        for batch in np.array_split(order, len(order) // _BATCH):
            images = data.images[batch] + self.rng.normal(0, noise, (len(batch), _LAYERS[0]))
            gradients = self._gradients(images, data.labels[batch], weight_decay)
            arrays = (*self.weights, *self.biases)
            for array, velocity, gradient in zip(arrays, self.velocities, gradients, strict=True):
                velocity *= _MOMENTUM
                velocity += gradient
                array -= lr * velocity

    def evaluate(self, data: Split) -> tuple[float, float]:
        """The cross-entropy and the accuracy."""
        log_chances = self._forward(data.images)[-1]
        loss = -log_chances[np.arange(len(data.labels)), data.labels].mean()
        return float(loss), float((log_chances.argmax(axis=1) == data.labels).mean())

    def _forward(self, images: Array) -> list[Array]:
        """Each layer's input, then the log of each class's chance."""
        layers = [images]
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            layers.append(np.maximum(layers[-1] @ weights + biases, 0))
        logits = layers[-1] @ self.weights[-1] + self.biases[-1]
        logits -= logits.max(axis=1, keepdims=True)
        return [*layers, logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))]

    def _gradients(self, images: Array, labels: Array, weight_decay: float) -> list[Array]:
        *layers, log_chances = self._forward(images)
        error = (np.exp(log_chances) - np.eye(_LAYERS[-1])[labels]) / len(labels)
        for_weights: list[Array] = []
        for_biases: list[Array] = []
        for layer, weights in zip(layers[::-1], self.weights[::-1], strict=True):
            for_weights.insert(0, layer.T @ error + weight_decay * weights)
            for_biases.insert(0, error.sum(axis=0))
            error = (error @ weights.T) * (layer > 0)
        return for_weights + for_biases


@dataclass(frozen=True)
class DigitsObjective:
    train: Split
    validation: Split
    # Whether the images are moved afresh for each epoch.
    shifts: bool = False

    def __call__(self, trial: Trial) -> None:
        lr = trial.suggest_float("lr", 1e-4, 0.3, log=True)
        weight_decay = trial.suggest_float("weight_decay", 1e-6, 1e-2, log=True)
        noise = trial.suggest_float("noise", 0.01, 0.5, log=True)
        network = trial.load_state(init=lambda: Network(trial.seed))
        for epoch in trial.steps():
            images = self.train.shifted(network.rng) if self.shifts else self.train
            # A rate that is too high overflows. That is a result, and the scheduler acts on it.
            with np.errstate(all="ignore"):
                network.train_epoch(images, lr, weight_decay, noise)
                loss, accuracy = network.evaluate(self.validation)
            trial.report(loss, epoch, state=network, metrics={"accuracy": accuracy})
