"""The fit, against a textbook Kalman filter and SciPy's non-negative least squares."""

import numpy as np
import pytest
from scipy.optimize import nnls

from tasktime.estimation.adaptive.fit import DRIFTS, Fit
from tasktime.task_types.builtin import LLM

KIND = LLM
SIZE = 3


def fit_at(means, covariance):
    """Every filter starts from the same belief."""
    columns = len(DRIFTS)
    return Fit(np.tile(means[:, None], columns), np.tile(covariance.reshape(-1, 1), columns), [0.0] * columns, [])


def kalman_step(mean, covariance, drift, x, y, noise):
    covariance = covariance + drift
    gain = covariance @ x / (x @ covariance @ x + noise)
    return mean + gain * (y - x @ mean), covariance - np.outer(gain, x @ covariance)


@pytest.mark.parametrize("index", range(len(DRIFTS)))
def test_each_filter_is_a_kalman_filter_with_relative_noise_and_drift(index):
    random, (together, alone) = np.random.default_rng(1), DRIFTS[index]
    mean, covariance = np.ones(SIZE), np.eye(SIZE)
    fit = fit_at(mean, covariance)
    for _ in range(30):
        x = random.uniform(0.5, 2, SIZE)
        seconds = x @ [2.0, 0.5, 1.0] * random.lognormal(0, 0.05)
        drift = together * np.outer(mean, mean) + alone * np.diag(mean**2)
        mean, covariance = kalman_step(mean, covariance, drift, x, seconds, noise=seconds**2)
        fit.learn(KIND, tuple(x), seconds, seconds, 0.1)
    assert fit.means[:, index] == pytest.approx(mean, rel=1e-6)
    assert fit.covariances[:, index] == pytest.approx(covariance.ravel(), rel=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_a_negative_weight_gives_way_to_the_non_negative_least_squares_solution(seed):
    x = np.random.default_rng(seed).uniform(0.5, 2, (40, SIZE))
    y = x @ [2.0, -0.3, 1.0]
    unconstrained = np.linalg.lstsq(x, y, rcond=None)[0]
    fit = fit_at(unconstrained, np.linalg.inv(x.T @ x))
    no_work = (0.0,) * SIZE  # teaches nothing, so the answer is the belief as it stands
    assert fit.learn(KIND, no_work, 1.0, 1.0, 0.1) == pytest.approx(nnls(x, y)[0], abs=1e-9)
