"""Fitting the forecast's network with Adam. The last output is a mean, and the rest are logits."""

from itertools import pairwise

import numpy as np

OUTPUTS, BATCH, RATE, DECAY, WEIGHT_OF_MEAN = 4, 512, 6e-3, 0.03, 0.2


def activations(layers, inputs):
    found = [inputs]
    for place, (weights, biases) in enumerate(layers, 1):
        sums = found[-1] @ weights + biases
        found.append(sums if place == len(layers) else np.maximum(sums, 0))
    return found


def losses(layers, examples):
    """Return the log loss of each chance, and the squared error of the mean."""
    outputs, truth = activations(layers, examples[:, :-OUTPUTS])[-1], examples[:, -OUTPUTS:]
    chances = np.logaddexp(0, outputs[:, :-1]) - truth[:, :-1] * outputs[:, :-1]
    return [*chances.mean(axis=0).tolist(), float(((outputs - truth)[:, -1] ** 2).mean())]


def gradients(layers, batch):
    *inputs, outputs = activations(layers, batch[:, :-OUTPUTS])
    outputs[:, :-1] = (1 + np.tanh(outputs[:, :-1] / 2)) / 2
    errors = (outputs - batch[:, -OUTPUTS:]) * np.float32([1, 1, 1, WEIGHT_OF_MEAN]) / len(batch)
    found = []
    for (weights, _), below in zip(layers[::-1], inputs[::-1], strict=True):
        found[:0] = [below.T @ errors, errors.sum(axis=0)]
        errors = errors @ weights.T * (below > 0)
    return found


def fit(examples, hidden, epochs, seed):
    """Return each layer's weights and biases. With none hidden, it is a logistic regression."""
    rng, sizes = np.random.default_rng(seed), [examples.shape[1] - OUTPUTS, *hidden, OUTPUTS]
    layers = [
        (np.float32(rng.standard_normal((below, above)) / below**0.5), np.zeros(above, np.float32))
        for below, above in pairwise(sizes)
    ]
    arrays = [array for layer in layers for array in layer]
    means, squares = ([np.zeros_like(array) for array in arrays] for _ in range(2))
    steps = epochs * len(examples) // BATCH
    for step in range(steps):
        rate = RATE * min(step / 200, 1 - step / steps)
        slopes = gradients(layers, examples[rng.integers(len(examples), size=BATCH)])
        for array, slope, mean, square in zip(arrays, slopes, means, squares, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            array -= rate * (mean / (np.sqrt(square) + 1e-8) + DECAY * (array.ndim - 1) * array)
    return layers
