"""Budgets, rare slow tasks, new names and odd samples. The adaptive policy must survive each on 9 seeds of 10."""

import math
import statistics

import pytest

from tasktime import Conditions, LlmWorkload, SdWorkload, Traffic
from tests.estimation.world import (
    GPU,
    MODEL,
    BatchingServer,
    World,
    llm,
    on_most_seeds,
    on_two_seeds,
    true_seconds,
    within,
)

both_rates = pytest.mark.parametrize("rate", [0.01, 0.001])


def typical(world, job):
    return world.estimator.estimate(MODEL, job, gpu=GPU).typical_seconds


def natural(world, **more):
    return llm(world.random.randint(100, 4000), round(world.random.lognormvariate(5.3, 0.7)), **more)


@on_most_seeds
def test_calls_with_a_tiny_budget_say_nothing_of_those_with_none(world):
    for _ in range(200):
        for tokens, budget in ((8, 8), (world.random.randint(600, 730), None)):
            world.run(llm(200, tokens, max_new_tokens=budget), seconds=world.noisy(0.02 + 0.03 * tokens), live=True)
    assert within(typical(world, llm(200, None, max_new_tokens=8)), 0.26, 0.2)
    assert within(typical(world, llm(200, None)), 20, 0.2)


@on_most_seeds
def test_a_smaller_budget_never_gets_longer_than_the_usual_one(world):
    for _ in range(200):
        world.run(llm(tokens=world.random.randint(280, 320), max_new_tokens=4096), live=True)
    deadlines = [world.deadline(llm(tokens=None, max_new_tokens=budget)) for budget in (8, 200, 1000, 4096)]
    assert deadlines == sorted(deadlines)
    assert deadlines[-1] < 2.5 * true_seconds(llm(tokens=300))


@pytest.mark.parametrize("budget", [1000, 8000])
@on_most_seeds
def test_a_larger_budget_is_covered_where_requests_use_theirs(world, budget):
    for _ in range(200):
        tokens = world.random.randint(50, 500)
        world.run(llm(tokens=tokens, max_new_tokens=tokens), live=True)
    assert world.run(llm(tokens=budget, max_new_tokens=budget), live=True)


@on_two_seeds
def test_rare_honest_tasks_that_are_far_slower_come_to_be_spared(world):
    world = World(world.seed, target_miss_rate=0.001)
    finished = [world.run(slowdown=30 if world.random.random() < 0.02 else 1) for _ in range(5000)]
    assert finished[3000:].count(False) <= 6
    assert within(world.estimate(), true_seconds(llm()), 0.1)


@on_two_seeds
def test_rare_answers_that_are_far_longer_come_to_be_spared(world):
    world = World(world.seed, target_miss_rate=0.001)
    lengths = [4000 if world.random.random() < 0.01 and n > 50 else world.random.randint(90, 110) for n in range(4000)]
    finished = [world.run(llm(tokens=tokens), live=True) for tokens in lengths]
    assert finished[2000:].count(False) <= 6


@on_two_seeds
def test_a_record_that_cannot_keep_its_rate_says_why(world):
    for _ in range(600):
        world.run()
    assert world.estimator.records()[0].warning is None
    for _ in range(1000):
        world.run(slowdown=1000 if world.random.random() < 0.05 else 1)
    assert "taken to have hung" in world.estimator.records()[0].warning


@both_rates
@on_two_seeds
def test_few_hung_tasks_are_held_for_a_trial(world, rate):
    world, held = World(world.seed, target_miss_rate=rate), []
    for _ in range(4000):
        if hangs := world.random.random() < 0.03:
            held.append(world.deadline() / true_seconds(llm()))
        world.run(llm(), slowdown=math.inf if hangs else 1)
    assert sum(times > 20 for times in held) <= 3
    assert statistics.median(held) < 2.5


@both_rates
@on_most_seeds
def test_new_workers_that_hang_move_nobody_elses_deadline(world, rate):
    world = World(world.seed, target_miss_rate=rate)
    healthy = world.crew(5, rounds=30)
    before = [world.deadline(worker=name) for name in (*healthy, None)]
    for number in range(6):
        world.run(worker=f"new-{number}", slowdown=math.inf)
    assert [world.deadline(worker=name) for name in (*healthy, None)] == pytest.approx(before, rel=0.2)


@both_rates
@pytest.mark.parametrize("odd", ["slow", "absurd", "long", "burst"])
@on_two_seeds
def test_one_odd_event_is_soon_over(world, odd, rate):
    world = World(world.seed, target_miss_rate=rate)
    server, alone = BatchingServer(world), Conditions(in_flight=0)
    server.run(*[1] * 300)
    asked = [(job, worker) for job in (llm(), llm(tokens=None)) for worker in ("box", "unheard-of")]
    before = [world.deadline(job, worker=worker, conditions=alone) for job, worker in asked]
    if odd == "burst":
        server.run(36)
    else:
        job = llm(tokens=30_000 if odd == "long" else 250)
        world.completed(job, true_seconds(job) * {"slow": 10, "absurd": 1e5, "long": 1}[odd], worker="liar")
    for number in range(300):
        world.run(worker=f"new-{number}" if number % 5 == 0 else "box", conditions=alone)
    after = [world.deadline(job, worker=worker, conditions=alone) for job, worker in asked]
    assert max(now / then for now, then in zip(after, before, strict=True)) < 1.5


@pytest.mark.parametrize("first", [None, "old"])
@on_most_seeds
def test_instant_replies_from_new_workers_do_not_move_the_estimate(world, first):
    for _ in range(100):
        world.run(llm(), seconds=world.noisy(200), worker=first)
    before = world.estimate(worker=first), world.deadline(worker=first)
    for number in range(10):
        world.completed(llm(), 0.2, worker=f"new-{number}")
    assert (world.estimate(worker=first), world.deadline(worker=first)) == pytest.approx(before, rel=0.1)


@on_most_seeds
def test_a_fleet_of_ever_new_names_is_still_followed(world):
    finished = [world.run(worker=f"pod-{number}", slowdown=1 if number < 100 else 0.1) for number in range(250)]
    assert within(world.estimate(), true_seconds(llm()) / 10, 0.1)
    assert finished.count(False) <= 3


@both_rates
@pytest.mark.parametrize("killed", [True, False])
@on_two_seeds
def test_unannounced_loads_of_instant_tasks_get_time_for_a_load_and_no_more(world, killed, rate):
    world = World(world.seed, target_miss_rate=rate)
    for _ in range(1500):
        job = llm(world.random.randint(20, 200), 1, max_new_tokens=1)
        seconds = world.noisy(0.05) + (world.random.uniform(4, 6) if world.random.random() < 0.04 else 0)
        world.run(job, seconds=seconds, live=True) if killed else world.completed(job, seconds)
    assert 6 < world.deadline(llm(100, None, max_new_tokens=1)) < 3.5 * 5


@both_rates
@on_most_seeds
def test_an_idle_worker_is_allowed_a_load_and_no_more(world, rate):
    world, traffic, job = World(world.seed, target_miss_rate=rate), Traffic(), SdWorkload(num_images=1, steps=30)
    for number in range(15):
        run = traffic.start("box", MODEL, job, at=20 * number)
        world.completed(job, 9 * world.random.lognormvariate(0, 0.2), worker="box", conditions=run.conditions)
        traffic.finish(run, at=20 * number + 9)
    assert 9 + 120 < world.deadline(job, worker="box", conditions=traffic.preview("box", MODEL, at=4000)) < 300


@pytest.mark.parametrize("small_first", [0, 100])
@pytest.mark.parametrize("large_sides", [[1280, 1536], [2048]])
@on_most_seeds
def test_a_jump_in_cost_where_vram_runs_out_is_learned(world, small_first, large_sides):
    def run(sides):
        side = world.random.choice(sides)
        job = SdWorkload(num_images=1, image_width=side, image_height=side, steps=world.random.randint(20, 40))
        error = world.estimate(job) / (seconds := 0.5 + job.sd_units / 512**2 * (0.8 if side > 1024 else 0.1))
        return world.run(job, seconds=world.noisy(seconds)), error

    small = [512, 768, 1024]
    for sides in [small] * small_first + [small, small, large_sides] * 10:
        run(sides)
    finished, errors = zip(*[run(sides) for sides in [small, large_sides] * 10], strict=True)
    assert all(finished[1::2]) and finished.count(False) <= 1
    assert all(within(error, 1, 0.3) for error in errors), errors


@on_most_seeds
def test_the_quantiles_of_answers_of_unknown_length_hold(world):
    shares, within_quantile = (0.1, 0.5, 0.9), []
    for _ in range(500):
        job = natural(world, max_new_tokens=8000)
        asked = LlmWorkload(text_input_bytes=job.text_input_bytes, max_new_tokens=8000)
        estimate, seconds = world.estimator.estimate(MODEL, asked, gpu=GPU), world.noisy(true_seconds(job))
        within_quantile.append([seconds <= estimate.quantile(share) for share in shares])
        world.completed(job, seconds)
    found = [statistics.fmean(column) for column in zip(*within_quantile[50:], strict=True)]
    assert found == pytest.approx(shares, abs=0.05)


@pytest.mark.parametrize("part", [None, "load_seconds", "wait_seconds"])
@pytest.mark.parametrize("liars", [1, 2])
@on_two_seeds
def test_absurd_loads_and_waits_of_new_workers_are_not_believed(world, part, liars):
    world.crew(3, rounds=100)
    asked = [(llm(model_switched=switched), name) for switched in (None, True) for name in ("w0", "unheard-of")]
    before = [world.deadline(job, worker=name) for job, name in asked]
    for number in range(liars):
        world.completed(llm(), 1e5 + 27, worker=f"liar-{number}", **{part: 1e5} if part else {})
    world.crew(3, rounds=100)
    assert max(world.deadline(job, worker=name) / then for (job, name), then in zip(asked, before, strict=True)) < 1.5


@on_most_seeds
def test_new_workers_that_hang_give_the_next_one_a_bounded_deadline(world):
    world.crew(5, rounds=20)
    before = world.deadline(worker="unheard-of", conditions=Conditions(model_switched=False))
    for number in range(12):
        world.run(worker=f"new-{number}", slowdown=math.inf, conditions=Conditions(model_switched=False))
    assert world.deadline(worker="unheard-of", conditions=Conditions(model_switched=False)) < 10.01 * before


def test_a_trial_that_meets_only_slow_tasks_leaves_a_record_that_answers(world):
    busy = Conditions(in_flight=8)
    for number in range(600):
        world.run(llm(), seconds=math.inf if number > 300 and number % 21 == 0 else 10, conditions=busy)
        if world.deadline(conditions=busy) > 500 and number > 300:
            break
    for _ in range(18):
        world.completed(llm(), 150, conditions=busy)
    assert world.deadline(conditions=busy) > 150
