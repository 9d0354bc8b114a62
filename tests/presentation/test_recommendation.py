"""What the report recommends, and what its charts keep."""

import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tasktime import Gpu, Model, SdWorkload, Settings
from tasktime.backtesting.comparison import Comparison
from tasktime.backtesting.replay import replay
from tasktime.domain.sample import Outcome, Sample
from tasktime.estimation.scorecard import HISTORY, Point, Scorecard
from tasktime.presentation.charts import TaskCharts
from tasktime.presentation.recommendation import recommend
from tasktime.settings import POLICIES
from tests.support.environment import EXAMPLE


def trace(count, spread=0.05):
    rng = random.Random(1)
    job = {"model": Model("m"), "workload": SdWorkload(), "gpu": Gpu("G", 8)}
    return [Sample(**job, duration_seconds=10 * rng.lognormvariate(0, spread)) for _ in range(count)]


@pytest.fixture(scope="module")
def steady():
    results = [replay(lambda: trace(150), Settings(policy=policy, min_timeout_seconds=1)) for policy in POLICIES]
    return Comparison("steady", results, fixed=None, trade_off={}, skipped=[])


def with_effects(comparison, *, relay, fixed=None, adaptive=(0, 30), stricter=(0, 40), looser=(9, 11)):
    """Each is the tasks killed and the mean deadline, and then perhaps the mean after warm-up."""

    def effect(killed, held, warm=None):
        means = {"mean_timeout_seconds": held, "warm_mean_timeout_seconds": warm or held}
        return replace(comparison.results[0].effect, killed=killed, median_timeout_seconds=held, **means)

    results = [
        replace(result, effect=effect(*pair))
        for result, pair in zip(comparison.results, (adaptive, relay), strict=True)
    ]
    rates = {0.1: effect(*looser), 0.001: effect(*adaptive), 0.0001: effect(*stricter)}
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
        (
            {"relay": (5, 20), "stricter": (0, 29)},
            "Use the adaptive policy with a target of 0.01%.",
            "adaptive --target-miss-rate 0.0001",
        ),
    ],
)
def test_it_recommends_what_keeps_to_the_target_unless_something_beats_that(steady, effects, headline, flags):
    advice = recommend(with_effects(steady, **effects))
    assert advice.headline == headline
    assert advice.command == (flags and f"tasktime serve --policy {flags} --min-timeout-seconds 1")


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(20, 26)), min_size=5, max_size=5))
def test_nothing_in_the_tables_beats_the_recommendation_on_both_counts(steady, pairs):
    effects = dict(zip(("relay", "fixed", "adaptive", "stricter", "looser"), pairs, strict=True))
    advice = recommend(with_effects(steady, **effects))
    ours = advice.option.effect.killed, advice.option.held_seconds
    no_worse = [pair for pair in pairs if pair != ours and pair[0] <= ours[0] and pair[1] <= ours[1]]
    assert all(killed == ours[0] and ours[1] <= 1.1 * held for killed, held in no_worse)
    assert bool(no_worse) == any("So small a gain" in each for each in advice.reasons)


@pytest.mark.parametrize(
    ("effects", "rival"),
    [
        ({"relay": (5, 20), "looser": (0, 29)}, "adaptive policy with a target of 10%"),
        ({"relay": (0, 29)}, "relay policy"),
    ],
)
def test_a_higher_target_or_none_is_not_recommended_for_a_trivial_gain(steady, effects, rival):
    advice = recommend(with_effects(steady, **effects))
    assert advice.headline == "Use the adaptive policy with a target of 0.1%."
    assert f"The {rival} would have held it for 29 s. So small a gain" in advice.reasons[1]


def test_it_says_why_a_row_that_only_looks_better_is_passed_over(steady):
    cut_off = replace(
        steady, results=[replace(each, effect=replace(each.effect, unknown=1)) for each in steady.results]
    )
    advice = recommend(with_effects(cut_off, relay=(5, 20), looser=(0, 11)))
    assert advice.headline == "Use the adaptive policy with a target of 0.1%."
    assert "held it for 11 s. But that may kill more of the tasks whose lengths are unknown." in advice.reasons[1]


def test_a_summary_of_several_files_says_what_a_higher_target_allows(tasktime):
    tasktime("backtest", EXAMPLE, EXAMPLE, "--min-timeout-seconds", 1, "--report", "report.html")
    report = Path("report.html").read_text()
    summary = report[report.index("Summary of the files") : report.index('<section id="file-1">')]
    assert summary.count("This target lets deadlines kill") == summary.count("tasktime serve") == 2


def test_a_higher_target_that_wins_comes_with_what_it_allows(steady):
    advice = recommend(with_effects(steady, relay=(5, 20), looser=(0, 11)))
    assert advice.headline == "Use the adaptive policy with a target of 10%."
    assert any("kill 10% of honest tasks if your traffic changes. Stay at 0.1%" in each for each in advice.reasons)
    assert "150 tasks are too few to confirm a rate as low as 0.1%." in advice.reasons


def test_the_hold_counts_the_warm_up_and_says_when_that_decides(steady):
    advice = recommend(with_effects(steady, relay=(5, 20), fixed=(0, 100), adaptive=(0, 500, 30), stricter=(0, 600)))
    assert advice.headline == "Keep your fixed timeout of 100 s."
    assert "hold its GPU for 8 min 20 s" in advice.reasons[1]
    assert any("The warm-up decides this" in each and "only 30 s" in each for each in advice.reasons)


@pytest.mark.parametrize(
    ("fixed", "killed"), [(30, "10 of 130 tasks (7.7%),"), (45, "0 of 130 tasks (0%), and perhaps 10")]
)
def test_a_log_that_a_timeout_cut_off_is_no_reason_to_keep_that_timeout(tasktime, fixed, killed):
    rows = [f"m,G,24,{2 * n + 1},{60 * n + 30},success" for n in range(12)] + ["m,G,24,30,,timeout"]
    for name, times in (("cut.csv", 10), ("small.csv", 1)):
        header = "model,gpu_name,gpu_vram,duration_seconds,completion_tokens,status"
        Path(name).write_text("\n".join([header, *rows * times]))
    said = tasktime("backtest", "cut.csv", "small.csv", "--fixed-timeout", fixed, "--report", "report.html").out
    report = Path("report.html").read_text()
    assert f"Your fixed timeout would have killed {killed.rstrip(',')}" in said
    assert "Keep your fixed" not in report and f"your fixed timeout of {fixed} s would have killed {killed}" in report
    summary = report[report.index("Summary of the files") : report.index('<section id="file-1">')]
    assert summary.count(f"Killed by your fixed timeout of {fixed} s") == 3 and "7.7%" in summary


def test_the_axis_of_time_runs_forwards_though_tasks_end_in_another_order_than_they_start():
    points = [(number, Point(1_700_000_000 - 7 * number, 5, 5, 60, False)) for number in range(1, 50)]
    labels = [tick.label for tick in TaskCharts(points).all()[0].x.ticks]
    assert len(labels) == 5 and labels == sorted(labels)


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
