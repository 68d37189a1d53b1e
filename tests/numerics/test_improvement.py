import numpy as np
import pytest

from forktune.numerics.improvement import expected_improvement, open_boxes


@pytest.mark.parametrize("objectives", [1, 2, 3])
def test_expected_improvement_agrees_with_sampling(objectives):
    rng = np.random.default_rng(0)
    front, corner = rng.random((6, objectives)), np.full(objectives, 1.1)
    mean, deviation = np.full((1, objectives), 0.3), np.full((1, objectives), 0.2)
    (exact,) = expected_improvement(mean, deviation, open_boxes(front, corner))
    draws = rng.normal(mean, deviation, (400_000, objectives))
    probes = rng.uniform(-0.9, 1.1, draws.shape)
    is_open = ~(front <= probes[:, None]).all(axis=2).any(axis=1)
    gained = is_open & (draws <= probes).all(axis=1)
    assert exact == pytest.approx(gained.mean() * 2**objectives, rel=0.05)
