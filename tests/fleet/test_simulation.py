"""Arrivals played through the learned records."""

import math
from itertools import count

import numpy as np
import pytest

from benchmarks import capacity as benchmark
from tasktime import Candidate, Conditions, Estimator, Gpu, InvalidInput, LlmWorkload, Model, SdWorkload, Settings
from tests.support.environment import ROOT

MODEL, OTHER, JOB = Model("m"), Model("other"), LlmWorkload(input_tokens=100, completion_tokens=100)
FAST, SLOW = Gpu("fast", 80), Gpu("slow", 24)
ONE = [Candidate("a", FAST, slots=1)]


def teach(estimator, gpu, seconds, times=20, model=MODEL, job=JOB, **how):
    for _ in range(times):
        estimator.observe(model, job, gpu=gpu, duration_seconds=seconds, **how)
    return estimator


def at(*times, model=MODEL, job=JOB):
    return [(moment, model, job) for moment in times]


def about(*seconds):
    return pytest.approx(seconds, rel=0.02)


@pytest.fixture
def estimator():
    return teach(teach(Estimator(), FAST, 10), SLOW, 25)


@pytest.fixture(scope="module")
def batching():
    """Each other request adds a tenth, up to 15 of them."""
    estimator = Estimator()
    for others in np.random.default_rng(0).integers(16, size=300).tolist():
        teach(estimator, FAST, 10 + others, 1, conditions=Conditions(in_flight=others, mean_in_flight=others))
    return estimator


def test_jobs_wait_their_turn_and_are_answered_in_the_order_given(estimator):
    before = estimator.records()
    forecast = estimator.simulate(at(100, 0, 4, 5), ONE)
    assert forecast.seconds == about(10, 10, 16, 25) and forecast.quantile(1) == max(forecast.seconds)
    assert forecast.keeps_up and forecast.utilization == pytest.approx(0.3, rel=0.02)
    assert (forecast.basis.samples, forecast.basis.extrapolated) == (20, False) and estimator.records() == before


def test_each_job_goes_where_schedule_would_send_it(estimator):
    workers = [Candidate("slow", SLOW, slots=1), Candidate("fast", FAST, free_in_seconds=2, slots=1)]
    forecast, placements = estimator.simulate(at(*[0] * 12), workers), estimator.schedule([(MODEL, JOB)] * 12, workers)
    assert forecast.workers == tuple(each.worker for each in placements)
    assert forecast.seconds == about(*[each.finishes_in_seconds for each in placements])


def test_a_guess_must_be_clearly_better_than_a_measurement_as_in_rank():
    model, timed = Model("llama3.1:8b"), Gpu("RTX 4080", 16)
    estimator = teach(Estimator(), timed, 10, model=model)
    for rival, chosen in (Gpu("RTX 4080 Super", 16), "timed"), (Gpu("H100", 80), "guessed"):
        workers = [Candidate("guessed", rival), Candidate("timed", timed)]
        assert estimator.estimate(model, JOB, gpu=rival).seconds < 10
        assert estimator.simulate(at(0, model=model), workers).workers == (chosen,)
        assert estimator.rank(model, JOB, workers)[0].worker == chosen


def test_a_job_goes_to_the_batching_server_that_rank_puts_first():
    """A long prompt holds up the others, so it goes to a slower server with fewer of them."""
    estimator, rng, agreed = Estimator(), np.random.default_rng(0), []
    for prompt, answer, others in rng.integers((10, 10, 0), (8000, 200, 8), (200, 3)).tolist():
        job, load = LlmWorkload(input_tokens=prompt, completion_tokens=answer), Conditions(in_flight=others)
        for gpu, times in (FAST, 1), (SLOW, 1.6):
            teach(
                estimator, gpu, times * (prompt / 1000 + answer / 30 * (1 + others / 10)), 1, job=job, conditions=load
            )
    for prompt, *loads in rng.integers((10, 0, 0), (8000, 8, 8), (40, 3)).tolist():
        job = LlmWorkload(input_tokens=prompt, completion_tokens=100)
        workers = [Candidate(g.name, g, Conditions(in_flight=n)) for g, n in zip((FAST, SLOW), loads, strict=True)]
        (simulated,) = estimator.simulate(at(0, job=job), workers).workers
        agreed.append(simulated == estimator.rank(MODEL, job, workers)[0].worker)
    assert np.mean(agreed) >= 0.95


def test_the_basis_names_each_of_several_models(estimator):
    forecast = teach(estimator, FAST, 10, 12, model=OTHER).simulate([*at(0), *at(100, model=OTHER)], ONE)
    assert str(forecast.basis).startswith("other: 12 samples of this model on fast; m: 20 samples")


@pytest.mark.parametrize(("lengths", "workers"), [("exponential", 1), ("exponential", 3), ("lognormal", 1)])
def test_workers_that_take_one_job_at_a_time_agree_with_queueing_theory(lengths, workers):
    _, in_all = benchmark.against_theory(benchmark.steady_estimator(), lengths, workers, 0.6, 20_000)
    assert in_all == pytest.approx(1, abs=0.05)


def test_a_fleet_that_cannot_keep_up_says_so(estimator):
    forecast = estimator.simulate(at(*range(0, 800, 8)), ONE)
    assert not forecast.keeps_up and forecast.utilization == pytest.approx(1.25, rel=0.02)
    assert "cannot keep up" in str(forecast.basis)


def test_an_idle_worker_that_is_too_slow_to_help_does_not_hide_an_overload(estimator):
    teach(estimator, snail := Gpu("snail", 8), 5000)
    assert not estimator.simulate(at(*range(0, 800, 8)), [*ONE, Candidate("b", snail, slots=1)]).keeps_up


def test_a_batching_server_overlaps_jobs_as_it_was_seen_to_and_slots_make_the_rest_wait(batching):
    overlapped = batching.simulate(at(*[0] * 8), [Candidate("a", FAST)])
    assert overlapped.seconds == about(*[17] * 8) and not overlapped.basis.extrapolated
    assert batching.simulate(at(*[0] * 8), [Candidate("a", FAST, slots=4)]).seconds == about(*[13] * 4, *[26] * 4)
    assert sorted(batching.simulate(at(*[0] * 8), [Candidate(w, FAST) for w in "ab"]).workers) == list("aaaabbbb")


def test_a_batching_server_has_a_most_that_it_can_serve(batching):
    forecast = batching.simulate(at(*range(500)), [Candidate("a", FAST)])
    assert not forecast.keeps_up and forecast.basis.extrapolated and "beyond any seen" in str(forecast.basis)


def test_overlap_that_was_never_seen_is_marked_and_not_counted_on(estimator):
    forecast = estimator.simulate(at(0, 0), [Candidate("a", FAST)])
    assert forecast.seconds == about(10, 20) and forecast.basis.extrapolated
    assert estimator.simulate(at(0, 0), [Candidate("a", FAST, slots=2)]).basis.extrapolated


def test_a_gpu_that_borrows_from_a_batching_server_batches_too(batching):
    forecast = batching.simulate(at(*[0] * 8), [Candidate("a", SLOW)])
    assert forecast.seconds == about(*[17] * 8) and forecast.basis.fallback_used


def test_a_change_of_model_costs_a_load_and_is_avoided_where_it_can_be(estimator):
    for model in (MODEL, OTHER):
        teach(estimator, FAST, 10, model=model, conditions=Conditions(model_switched=False))
        teach(estimator, FAST, 40, 5, model=model, conditions=Conditions(model_switched=True), load_seconds=30)
    turns = [(100 * number, (MODEL, OTHER)[number % 2], JOB) for number in range(4)]
    forecast = estimator.simulate(turns, ONE)
    assert forecast.seconds == about(10, 40, 40, 40) and forecast.model_loads == 3
    assert forecast.utilization == pytest.approx(0.325, rel=0.03)
    forecast = estimator.simulate(turns, [*ONE, Candidate("b", FAST, slots=1)])
    assert forecast.workers == tuple("abab") and not forecast.model_loads
    cold = Candidate("a", FAST, Conditions(model_switched=True), slots=1)
    assert estimator.simulate(at(0, 100), [cold]).seconds == about(40, 10)


def test_a_worker_that_unloads_while_it_rests_loads_again(estimator):
    teach(estimator, FAST, 40, 8, conditions=Conditions(idle_seconds=600), load_seconds=30)
    assert estimator.simulate(at(0, 60, 1000), ONE).seconds == about(10, 10, 40)


def test_jobs_in_flight_at_the_start_come_first(estimator):
    assert estimator.simulate(at(0), [Candidate("a", FAST, Conditions(in_flight=2), slots=1)]).seconds == about(30)


def test_a_named_worker_keeps_its_own_speed(estimator):
    for _ in range(8):
        for worker, seconds in (("a", 10), ("b", 10), ("c", 10), ("lame", 20)):
            teach(estimator, FAST, seconds, 1, worker=worker)
    (seconds,) = estimator.simulate(at(0), [Candidate("lame", FAST, slots=1)]).seconds
    assert seconds == pytest.approx(20, rel=0.15)


def test_unknown_lengths_and_luck_are_drawn_from_recent_tasks_by_the_seed():
    estimator, rng, real = Estimator(), np.random.default_rng(0), []
    for length in rng.integers(50, 500, 300).tolist():
        real.append(length / 50 * rng.lognormal(0, 0.2))
        teach(estimator, FAST, real[-1], 1, job=LlmWorkload(completion_tokens=length, max_new_tokens=1000))
    arrivals = at(*range(0, 200_000, 100), job=LlmWorkload(max_new_tokens=1000))
    first, again, other = (estimator.simulate(arrivals, ONE, seed=seed) for seed in (0, 0, 1))
    assert first == again and first.seconds != other.seconds
    for share in (0.1, 0.5, 0.95):
        assert first.quantile(share) == pytest.approx(np.quantile(real, share), rel=0.15)


def test_no_seed_makes_a_few_jobs_all_lucky():
    estimator = Estimator()
    for seconds in np.random.default_rng(0).lognormal(2, 0.3, 200).tolist():
        teach(estimator, FAST, seconds, 1)
    means = [np.mean(estimator.simulate(at(*range(0, 2000, 100)), ONE, seed=seed).seconds) for seed in range(20)]
    assert max(means) / min(means) < 1.1


def test_a_change_of_speed_is_followed_at_once(estimator):
    teach(teach(estimator, FAST, 10, 300), FAST, 15, 100)
    assert estimator.simulate(at(*range(0, 9000, 100)), ONE).quantile(0.5) == pytest.approx(15, rel=0.03)


def test_the_first_token_follows_the_wait_and_an_image_has_none_before_its_end():
    estimator, image = teach(Estimator(), FAST, 10, first_token_seconds=0.5), SdWorkload()
    assert estimator.simulate(at(0, 1), ONE).first_token_seconds == about(0.5, 9.5)
    forecast = teach(estimator, FAST, 4, job=image).simulate(at(0, 1, job=image), ONE)
    assert forecast.first_token_seconds == forecast.seconds == about(4, 7)


def test_a_first_token_that_was_never_timed_comes_later_beside_other_jobs():
    worker = Candidate("a", Gpu("L4", 24), slots=16)
    first = Estimator().simulate(at(*[0] * 16, model=Model("llama3.1:8b")), [worker]).first_token_seconds
    assert list(first) == sorted(first) and first[-1] > 1.2 * first[0]


def test_a_guess_is_the_estimates_and_a_card_that_is_too_small_gets_no_job():
    estimator, model, big = Estimator(), Model("llama3.1:70b"), Gpu("H100", 80)
    forecast = estimator.simulate(at(0, 0, model=model), [Candidate("t4", Gpu("T4", 16)), Candidate("big", big)])
    assert forecast.workers == ("big", "big") and forecast.basis.cold_start and "guess" in str(forecast.basis)
    assert forecast.seconds[0] == pytest.approx(estimator.estimate(model, JOB, gpu=big).seconds)


def test_the_relay_policy_is_simulated_too():
    estimator = teach(Estimator(Settings(policy="relay")), FAST, 10)
    seconds = estimator.estimate(MODEL, JOB, gpu=FAST).seconds
    assert estimator.simulate(at(0, 0), ONE).seconds == about(seconds, 2 * seconds)


def test_no_arrivals_give_an_empty_forecast(estimator):
    assert estimator.simulate([], ONE).seconds == ()


@pytest.mark.parametrize(
    ("arrivals", "workers", "field"),
    [
        (at(-1), ONE, "arrivals"),
        (at(math.nan), ONE, "arrivals"),
        ([(MODEL, JOB)], ONE, "arrivals"),
        (None, ONE, "arrivals"),
        ([(0, "m", JOB)], ONE, "model"),
        (at(0) * 1_000_001, ONE, "arrivals"),
        (((moment, MODEL, JOB) for moment in count()), [Candidate(f"w{n}", FAST) for n in range(1000)], "arrivals"),
        ([(0, Model(f"m{n}"), JOB) for n in range(201)], ONE, "arrivals"),
        (at(0), [], "candidates"),
        (at(0), ONE * 2, "candidates"),
    ],
)
def test_bad_input_names_its_field(estimator, arrivals, workers, field):
    with pytest.raises(InvalidInput) as refused:
        estimator.simulate(arrivals, workers)
    assert refused.value.field_name == field


@pytest.mark.parametrize("slots", [0, 1.5, True, 5000])
def test_slots_are_a_small_positive_count(slots):
    with pytest.raises(InvalidInput, match="slots"):
        Candidate("a", FAST, slots=slots)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT.parent / "shared").exists(), reason="there is no folder `shared` beside the checkout")
def test_real_servers_are_foreseen_at_loads_that_were_not_learned():
    assert not [target for target in benchmark.trace_targets(ROOT.parent / "shared") if target.missed]


def test_a_load_that_swung_while_it_was_learned_is_slower_when_it_holds_steady():
    def seconds(starts):
        estimator = Estimator()
        for mean in (0, 2, 3) * 10:
            for start in starts(mean):
                met = Conditions(in_flight=start, mean_in_flight=mean)
                teach(estimator, FAST, 10 * (1 + 0.8 * mean), 1, conditions=met)
        return estimator.simulate(at(0, 0, 0, 0), [Candidate("a", FAST, slots=4)]).quantile(0.5)

    assert seconds(lambda mean: (mean, mean)) == pytest.approx(34, rel=0.03)
    assert 36 < seconds(lambda mean: (0, 2 * mean)) < 42
