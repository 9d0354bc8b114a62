"""The public verbs over an engine that a test has built or restored."""

from tasktime.estimator import Verbs


def facade(engine):
    return Verbs(lambda: engine, engine.observe)
