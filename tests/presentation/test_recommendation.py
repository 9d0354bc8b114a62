"""What the report recommends, and what its charts keep."""

import random

import pytest
from msgspec.structs import replace

from tasktime import Gpu, Model, SdWorkload, Settings
from tasktime.backtesting.comparison import Comparison
from tasktime.backtesting.replay import replay
from tasktime.domain.sample import Outcome, Sample
from tasktime.estimation.scorecard import HISTORY, Point, Scorecard
from tasktime.presentation.recommendation import recommend
from tasktime.settings import POLICIES


def trace(count, spread=0.05):
    rng = random.Random(1)
    job = {"model": Model("m"), "workload": SdWorkload(), "gpu": Gpu("G", 8)}
    return [Sample(**job, duration_seconds=10 * rng.lognormvariate(0, spread)) for _ in range(count)]


@pytest.fixture(scope="module")
def steady():
    results = [replay(lambda: trace(150), Settings(policy=policy, min_timeout_seconds=1)) for policy in POLICIES]
    return Comparison("steady", results, fixed=None, trade_off={}, skipped=[])


def with_effects(comparison, *, relay, fixed=None, adaptive=(0, 30), stricter=(0, 40)):
    """Each is the tasks killed and the mean deadline."""

    def effect(killed, held):
        return replace(
            comparison.results[0].effect, killed=killed, warm_mean_timeout_seconds=held, median_timeout_seconds=held
        )

    results = [
        replace(result, effect=effect(*pair))
        for result, pair in zip(comparison.results, (adaptive, relay), strict=True)
    ]
    rates = {0.1: effect(0, 11), 0.001: effect(*adaptive), 0.0001: effect(*stricter)}
    return replace(comparison, results=results, trade_off=rates, fixed=fixed and effect(*fixed))


@pytest.mark.parametrize(
    ("effects", "headline", "flags"),
    [
        ({"relay": (5, 20)}, "Use the adaptive policy with a target of 0.1%.", "adaptive --target-miss-rate 0.001"),
        (
            {"relay": (5, 20), "fixed": (0, 600)},
            "Use the adaptive policy with a target of 0.1%.",
            "adaptive --target-miss-rate 0.001",
        ),
        (
            {"relay": (9, 20), "adaptive": (8, 30)},
            "Use the adaptive policy with a target of 0.01%.",
            "adaptive --target-miss-rate 0.0001",
        ),
        ({"relay": (0, 20)}, "Use the relay policy.", "relay"),
        ({"relay": (5, 20), "fixed": (0, 25)}, "Keep your fixed timeout of 25 s.", None),
    ],
)
def test_it_recommends_what_keeps_to_the_target_unless_something_beats_that(steady, effects, headline, flags):
    advice = recommend(with_effects(steady, **effects))
    assert advice.headline == headline
    assert advice.command == (flags and f"tasktime serve --policy {flags} --min-timeout-seconds 1")


def test_it_says_when_the_tasks_are_too_few_to_confirm_the_rate(steady):
    assert (
        "150 tasks are too few to confirm a rate as low as 0.1%."
        in recommend(with_effects(steady, relay=(5, 20))).reasons
    )


def test_thinning_keeps_every_miss_and_a_lone_load():
    samples = trace(1500, spread=0.6)
    samples[700] = replace(samples[700], duration_seconds=10, outcome=Outcome(load_seconds=5))
    result = replay(lambda: samples, Settings(policy="relay", min_timeout_seconds=1, max_timeout_seconds=20))
    assert len(result.points) < 1000
    assert sum(point.missed for _, point in result.points) == result.effect.killed > 50
    assert sum(point.loaded for _, point in result.points) == 1


def test_a_miss_is_still_listed_once_it_has_left_a_records_history():
    card, late = Scorecard(), Point(1, 12, 2, 10, False, in_flight=3)
    for point in [late, *[Point(2, 2, 2, 10, False)] * (HISTORY + 5)]:
        card.add(point)
    assert list(card.earlier_misses()) == [late] and not any(point.missed for point in card.history())
