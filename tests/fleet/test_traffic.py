"""`Traffic` and the per-worker state that it shares with the queue."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tasktime import Conditions, InvalidInput, LlmWorkload, Model, Traffic
from tasktime.fleet.traffic import Activity, Mark

A, B = Model("a"), Model("b")
JOB = LlmWorkload(input_tokens=100)


def ran(traffic, model, start, end, worker="w"):
    return traffic.finish(traffic.start(worker, model, JOB, at=start), at=end)


def test_in_flight_counts_the_others_on_that_worker_alone():
    traffic = Traffic()
    runs = [traffic.start(worker, A, JOB, at=1) for worker in ("w", "w", "other", "w")]
    assert [run.conditions.in_flight for run in runs] == [0, 1, 0, 2]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 20)), min_size=1, max_size=12))
def test_the_mean_load_is_the_overlap_with_the_others_over_the_duration(tasks):
    spans = [(1.7e9 + start, 1.7e9 + start + seconds) for start, seconds in tasks]
    events = sorted([(at, starts, number) for number, span in enumerate(spans) for starts, at in enumerate(span[::-1])])
    traffic, runs = Traffic(), {}
    for at, starts, number in events:
        if starts:
            runs[number] = traffic.start("w", A, JOB, at=at)
            continue
        start, end = spans[number]
        overlap = sum(max(min(end, e) - max(start, s), 0) for s, e in spans) - (end - start)
        assert traffic.finish(runs[number], at=at).mean_in_flight == pytest.approx(overlap / (end - start), abs=1e-4)


def test_a_task_that_starts_as_another_ends_met_nobody_whichever_is_told_first():
    traffic = Traffic()
    first, second = traffic.start("w", A, JOB, at=0), traffic.start("w", A, JOB, at=5)
    for conditions in (traffic.finish(first, at=5), traffic.finish(second, at=9)):
        assert (conditions.in_flight, conditions.mean_in_flight) == (0, 0)


def test_so_far_and_preview_show_a_burst_and_change_nothing():
    traffic = Traffic()
    first = traffic.start("w", A, JOB, at=0)
    for _ in range(10):
        traffic.start("w", A, JOB, at=1)
    assert traffic.so_far(first, at=2).mean_in_flight == 5
    assert traffic.so_far(first, at=10).mean_in_flight == 9
    assert traffic.preview("w", A, at=2) == traffic.start("w", A, JOB, at=2).conditions
    assert traffic.preview("unheard of", A, at=2).in_flight == 0


def test_growth_is_the_rise_of_a_ramp_and_zero_for_a_steady_load():
    traffic = Traffic()
    runs = [traffic.start("w", A, JOB, at=number / 4) for number in range(20)]
    assert runs[-1].conditions.in_flight_growth == pytest.approx(4)
    for second in range(5, 200):
        traffic.finish(runs.pop(0), at=second)
        runs.append(traffic.start("w", A, JOB, at=second))
    assert runs[-1].conditions.in_flight_growth < 0.001


def test_a_switch_is_unknown_at_first_and_then_follows_the_previous_task():
    traffic = Traffic()
    switches = [ran(traffic, model, at, at + 1).model_switched for at, model in enumerate([A, A, B, B, A])]
    assert switches == [None, False, True, False, True]


def test_a_worker_that_runs_two_models_at_once_is_not_switching():
    traffic = Traffic()
    long = traffic.start("w", A, JOB, at=0)
    assert ran(traffic, B, 1, 2).model_switched is False
    traffic.finish(long, at=3)
    assert ran(traffic, B, 4, 5).model_switched is False


def test_what_the_caller_states_stands():
    traffic = Traffic()
    ran(traffic, A, 0, 1)
    run = traffic.start("w", B, JOB, at=2, cached_tokens=90, model_switched=False)
    after = traffic.finish(run, at=3)
    assert (after.cached_tokens, after.model_switched) == (90, False)
    assert traffic.start("w", B, LlmWorkload(model_switched=True), at=4).conditions.model_switched


def test_a_pause_is_told_to_every_task_that_starts_before_the_first_finishes():
    traffic = Traffic()
    assert ran(traffic, A, 0, 10).idle_seconds is None
    first, second = traffic.start("w", A, JOB, at=610), traffic.start("w", A, JOB, at=615)
    traffic.finish(first, at=650)
    third = traffic.start("w", A, JOB, at=651)
    assert [run.conditions.idle_seconds for run in (first, second, third)] == [600, 600, 0]


def test_a_run_that_never_finishes_is_forgotten_and_finishing_twice_counts_once():
    traffic = Traffic(forget_after_seconds=100)
    lost, done, _ = (traffic.start("w", A, JOB, at=at) for at in (0, 50, 60))
    traffic.finish(done, at=70)
    traffic.finish(done, at=71)
    assert traffic.preview("w", A, at=99).in_flight == 2
    assert traffic.preview("w", A, at=101).in_flight == 1
    assert traffic.finish(lost, at=102) == lost.conditions
    assert traffic.preview("w", A, at=103).in_flight == 1


def test_the_worker_that_has_started_nothing_for_longest_is_forgotten():
    traffic = Traffic(max_workers=2)
    for worker in ("a", "b", "a", "c"):
        traffic.start(worker, A, JOB, at=0)
    assert [traffic.preview(worker, A, at=1).in_flight for worker in "abc"] == [2, 0, 1]


def test_a_clock_that_steps_back_gives_no_negative_condition():
    traffic = Traffic()
    ran(traffic, A, 100, 110)
    assert ran(traffic, A, 50, 40) == Conditions(in_flight=0, model_switched=False, in_flight_growth=0, idle_seconds=0)


def test_an_activity_and_its_marks_go_on_from_json():
    activity = Activity()
    marks = [activity.start("a", at) for at in (0.0, 1.0, 2.0)]
    stored = msgspec.json.decode(msgspec.json.encode(activity), type=Activity)
    mark = msgspec.json.decode(msgspec.json.encode(marks[1]), type=Mark)
    assert stored.finish(mark, 5.0) == activity.finish(marks[1], 5.0)
    assert stored == activity


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("worker", {"worker": ""}),
        ("model", {"model": "a"}),
        ("at", {"at": None}),
        ("cached_tokens", {"cached_tokens": -1}),
    ],
)
def test_a_refused_start_names_its_field_and_counts_for_nothing(field, change):
    traffic = Traffic()
    with pytest.raises(InvalidInput) as refusal:
        traffic.start(**{"worker": "w", "model": A, "workload": JOB, "at": 0} | change)
    assert refusal.value.field_name == field
    assert traffic.preview("w", A, at=1).in_flight == 0
