import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from forktune.numerics.gp import GaussianProcess, Kernel


def data(size=30):
    rng = np.random.default_rng(0)
    x = rng.random((size, 2))
    return x, np.sin(6 * x[:, 0]) + rng.normal(0, 0.05, size), rng.integers(0, 5, size)


def test_the_posterior_equals_scikit_learns():
    x, y, _ = data()
    ours = GaussianProcess(x[:20], y[:20], None, Kernel(np.array([0.3, 0.8]), 1.5, 0.01, 0.1))
    theirs = GaussianProcessRegressor(1.5 * RBF([0.3, 0.8]), alpha=0.01, optimizer=None)
    expected = theirs.fit(x[:20], y[:20]).predict(x[20:], return_std=True)
    assert np.array(ours.predict(x[20:])) == pytest.approx(np.array(expected))


def test_the_likelihoods_gradient_is_right():
    x, y, times = data()

    def negative_log_likelihood(logs):
        return GaussianProcess(x, y, times, Kernel.from_logs(logs)).negative_log_likelihood()

    logs = np.log([0.3, 0.8, 1.5, 0.1, 0.2])
    assert negative_log_likelihood(logs)[1] == pytest.approx(
        approx_fprime(logs, lambda at: negative_log_likelihood(at)[0]), rel=1e-4
    )


def test_a_fit_finds_the_input_that_matters_and_forgets_old_data():
    x, y, _ = data(60)
    lengths = GaussianProcess.fit(x, y).kernel.lengths
    assert lengths[1] > 4 * lengths[0]

    times = np.repeat([0, 10], 30)
    flipped = GaussianProcess.fit(x, y * np.where(times, -1, 1), times)
    means = [flipped.predict([0.26, 0.5], time)[0][0] for time in (0, 10)]
    assert means == pytest.approx([1, -1], abs=0.15)


def test_pending_points_lower_the_variance_and_leave_the_mean():
    x, y, _ = data(6)
    model, probes = GaussianProcess.fit(x, y), [[0.0, 1.0], [1.0, 0.0]]
    (mean, doubt), (new_mean, new_doubt) = (
        model.predict(probes),
        model.with_pending(probes[:1]).predict(probes),
    )
    assert new_mean == pytest.approx(mean)
    assert new_doubt[0] < 0.7 * doubt[0]
