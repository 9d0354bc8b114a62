"""The fit, against a textbook Kalman filter and SciPy's non-negative least squares."""

import numpy as np
import pytest
from scipy.optimize import nnls

from tasktime.estimation.adaptive.fit import RESTLESS_DRIFT, STEADY_DRIFT, Filter, Fit, relative_noise

SIZE = 3


def fit_at(mean, covariance):
    return Fit(Filter(mean.copy(), covariance.copy()), Filter(mean.copy(), covariance.copy()), [1.0] * len(mean))


def kalman_step(mean, covariance, x, y, noise):
    gain = covariance @ x / (x @ covariance @ x + noise)
    return mean + gain * (y - x @ mean), covariance - np.outer(gain, x @ covariance)


@pytest.mark.parametrize(
    ("name", "weight", "drift"),
    [
        ("steady", 1, lambda w: STEADY_DRIFT * np.outer(w, w)),
        ("restless", 1, lambda w: RESTLESS_DRIFT * np.diag(w**2)),
        ("restless", 0.25, lambda w: 0.25 * STEADY_DRIFT * np.outer(w, w)),
    ],
    ids=["steady", "restless", "restless under load"],
)
def test_each_filter_is_a_kalman_filter_with_relative_drift(name, weight, drift):
    random, mean, covariance = np.random.default_rng(1), np.ones(SIZE), np.eye(SIZE)
    fit = fit_at(mean, covariance)
    for _ in range(30):
        x = random.uniform(0.5, 2, SIZE)
        seconds = x @ [2.0, 0.5, 1.0] * random.lognormal(0, 0.05)
        mean, covariance = kalman_step(mean, covariance + drift(mean), x, seconds, noise=seconds**2)
        fit.learn(tuple(x), seconds, seconds**2, 0.1, weight)
    assert getattr(fit, name).mean == pytest.approx(mean, rel=1e-6)
    assert getattr(fit, name).covariance == pytest.approx(covariance, rel=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_a_negative_weight_gives_way_to_the_non_negative_least_squares_solution(seed):
    x = np.random.default_rng(seed).uniform(0.5, 2, (40, SIZE))
    y = x @ [2.0, -0.3, 1.0]
    belief = Filter(np.linalg.lstsq(x, y, rcond=None)[0], np.linalg.inv(x.T @ x))
    belief.update(np.zeros(SIZE), 1.0, 1.0)  # a task with no work teaches nothing
    assert belief.mean == pytest.approx(nnls(x, y)[0], abs=1e-9)


def test_straightened_weights_are_the_least_squares_fit_without_the_curvature():
    size = np.linspace(1, 3, 20)
    x, weights = np.column_stack([size**0, size, size**2]), np.array([5.0, 1.0, 0.3])
    straight = fit_at(weights, np.linalg.inv(x.T @ x)).straightened(tuple(weights), range(2, 3))
    assert straight == pytest.approx(np.linalg.lstsq(x[:, :2], x @ weights, rcond=None)[0])


def test_a_term_that_no_task_exercises_neither_drifts_nor_moves():
    fit = fit_at(np.ones(SIZE), np.eye(SIZE))
    for _ in range(100):
        fit.learn((1.0, 2.0, 0.0), 9.0, 81.0, 0.1, 1)
    assert (fit.weights()[2], fit.steady.covariance[2, 2], fit.restless.covariance[2, 2]) == (1, 1, 1)


def test_the_mix_follows_the_filter_that_has_been_closer():
    fit = Fit(Filter(np.array([1.0]), np.eye(1), loss=20), Filter(np.array([3.0]), np.eye(1), loss=20), [1.0])
    assert fit.weights() == (2,)
    fit.restless.loss += np.log(3)
    assert fit.weights() == pytest.approx((1.5,))


def test_a_wild_duration_pulls_no_harder_than_one_a_few_spreads_off():
    pulls = [(y - 10) / relative_noise(y, 10, 0.05) for y in (10.5, 12, 40, 1e6)]
    assert pulls[0] < pulls[1] == pytest.approx(pulls[2]) == pulls[3]
