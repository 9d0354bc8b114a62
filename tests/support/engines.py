"""The public verbs over an engine that a test has built or restored."""

from tasktime import Estimator


def facade(engine):
    estimator = Estimator()
    estimator._engine = engine
    return estimator
