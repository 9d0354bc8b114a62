"""The margin by itself, fed residuals and outcomes."""

import math
import random

import pytest

from tasktime.estimation.adaptive.margin import Caution, Margin


@pytest.mark.parametrize("tail", [1.0, 1.5], ids=["laplace", "heavier"])
def test_the_miss_rate_is_held_whatever_the_shape_of_the_noise(tail):
    draw, margin, caution = random.Random(3), Margin(), Caution.at(0.01)
    overruns = []
    for _ in range(20_000):
        residual = 0.05 * draw.choice([-1, 1]) * draw.expovariate(1) ** tail
        overruns.append(10 * math.exp(residual) / margin.apply(10, 10, caution))
        margin.finished(overruns[-1], ["any"], caution)
        margin.learn_residual(residual)
    assert 0.002 < sum(overrun > 1 for overrun in overruns) / len(overruns) <= 0.01


def test_each_timeout_triples_the_deadline_until_a_task_fits_again():
    margin, caution = Margin(), Caution.at(0.01)
    for stretch in (3, 9, 27):
        margin.timed_out(margin.stretch(["any"]), "any", caution)
        assert margin.stretch(["any"]) == stretch
    assert margin.stretch(["load"]) == 1
    margin.finished(0.5, ["any"], caution)
    assert margin.stretch(["any"]) == 1


def test_a_timeout_well_short_of_the_deadline_changes_nothing():
    margin, caution = Margin(), Caution.at(0.01)
    margin.timed_out(0.5, "any", caution)
    assert (margin, caution) == (Margin(), Caution.at(0.01))
