"""Load, caches, model loads and unlike workers, each of which the adaptive policy must survive on 9 seeds of 10."""

import math

import pytest

from tasktime import Conditions, Gpu, LlmWorkload, SdWorkload, Traffic, VideoWorkload
from tests.estimation.world import (
    GPU,
    MODEL,
    TRUTH,
    BatchingServer,
    World,
    llm,
    on_most_seeds,
    on_two_seeds,
    true_seconds,
    within,
)

QUIET = Conditions(in_flight=0)
USUAL_SECONDS = true_seconds(llm())


@pytest.mark.parametrize(("moving_deadlines", "most_killed"), [(False, 10), (True, 0)])
@on_most_seeds
def test_a_first_burst_after_quiet_tasks_is_mostly_spared(world, moving_deadlines, most_killed):
    server = BatchingServer(world, moving_deadlines=moving_deadlines)
    server.run(*[1] * 200, 36)
    assert server.finished[200:].count(False) <= most_killed


@pytest.mark.parametrize("longest_spell", [5, 60])
@on_two_seeds
def test_bursts_between_quiet_spells_are_learned(world, longest_spell):
    server = BatchingServer(world)
    while len(server.finished) < 2000:
        server.run(*[1] * world.random.randint(1, longest_spell), world.random.randint(5, 40))
    assert server.finished[500:2000].count(False) <= 30
    assert within(world.estimate(conditions=Conditions(in_flight=20)), 8 * USUAL_SECONDS, 0.2)
    assert within(world.estimator.quote(MODEL, llm(max_new_tokens=250), fee=1, gpu=GPU).estimated_seconds, 27, 0.1)


@on_two_seeds
def test_one_burst_is_forgotten_after_many_quiet_tasks(world):
    BatchingServer(world).run(*[1] * 20, 40, *[1] * 2000)
    assert world.deadline(conditions=QUIET) < 5 * USUAL_SECONDS
    assert world.deadline() < 5 * USUAL_SECONDS


@on_most_seeds
def test_load_is_not_held_against_a_worker(world):
    servers = [BatchingServer(world, f"w{number}", slowdown=5 if number == 6 else 1) for number in range(7)]
    for server in servers[:2]:
        server.start(20)
    for _ in range(60):
        for server in servers:
            server.start()
            server.step()
    assert world.flagged() == {"w6": "slow"}


@on_most_seeds
def test_a_caller_who_states_only_the_count_gets_estimates_that_rise_with_it(world):
    finished = []
    for _ in range(400):
        others = world.random.randint(0, 12)
        finished.append(world.run(slowdown=1 + 0.35 * others, conditions=Conditions(in_flight=others)))
    estimates = [world.estimate(conditions=Conditions(in_flight=others)) for others in (0, 6, 12, 24, 100)]
    assert estimates[:3] == pytest.approx([USUAL_SECONDS * times for times in (1, 3.1, 5.2)], rel=0.1)
    assert estimates[2] * 1.5 < estimates[3] < estimates[4] / 2
    assert finished.count(False) <= 4
    assert world.deadline() > estimates[2]  # unknown is not zero


@pytest.mark.parametrize("conditions", [None, QUIET])
@on_most_seeds
def test_waiting_is_covered_and_does_not_make_the_gpu_look_slow(world, conditions):
    for _ in range(300):
        job, wait = world.job(), world.random.uniform(0, 120)
        world.completed(job, world.noisy(true_seconds(job)) + wait, wait_seconds=wait, conditions=conditions)
    found = world.estimator.coefficients("llm", MODEL, gpu=GPU)
    assert within(found["seconds_per_output_token"], TRUTH["seconds_per_output_token"], 0.1)
    assert within(found["constant_seconds"], TRUTH["constant_seconds"], 0.3)
    assert USUAL_SECONDS + 118 < world.deadline(conditions=conditions) < 1000


@on_most_seeds
def test_a_server_with_one_slot_is_learned_from_its_waits(world):
    for _ in range(200):
        job, ahead = world.job(), world.random.randint(1, 8)
        wait = sum(true_seconds(world.job()) for _ in range(ahead))
        world.completed(
            job, world.noisy(true_seconds(job)) + wait, wait_seconds=wait, conditions=Conditions(in_flight=ahead)
        )
    assert within(world.estimate(conditions=QUIET), USUAL_SECONDS, 0.1)
    assert within(world.estimate(conditions=Conditions(in_flight=5)), 6 * USUAL_SECONDS, 0.15)


@on_most_seeds
def test_cached_and_cold_prompts_are_told_apart(world):
    job = LlmWorkload(input_tokens=8000, completion_tokens=20)
    cached, cold = Conditions(cached_tokens=7760), Conditions(cached_tokens=0)
    for _ in range(300):
        conditions = cached if world.random.random() < 0.9 else cold
        world.run(job, seconds=world.noisy(2 + (8000 - conditions.cached_tokens) / 500), conditions=conditions)
    assert within(world.estimate(job, conditions=cached), 2.48, 0.15)
    assert within(world.estimate(job, conditions=cold), 18, 0.15)
    assert world.deadline(job) > 18 * 1.1


@pytest.mark.parametrize("job", [SdWorkload(num_images=1, steps=20), VideoWorkload()], ids=["image", "video"])
@pytest.mark.parametrize("timed", [True, False])
@on_most_seeds
def test_announced_loads_of_image_and_video_models_are_learned(world, job, timed):
    loading, warm, loads = Conditions(model_switched=True), Conditions(model_switched=False), []
    while len(loads) < 40:
        if world.random.random() < 0.15:
            load, work = world.noisy(40), world.noisy(8)
            loads.append(load + work <= world.deadline(job, conditions=loading))
            world.completed(job, load + work, conditions=loading, load_seconds=load if timed else None)
        else:
            world.run(job, seconds=world.noisy(8), conditions=warm)
    assert within(world.estimate(job, conditions=loading) - world.estimate(job, conditions=warm), 40, 0.15)
    assert loads.count(False) <= 1
    assert world.deadline(job, conditions=warm) < 2 * world.estimate(job, conditions=warm)
    assert world.deadline(job) > 48  # unknown is not zero


@pytest.mark.parametrize("worker", [None, "box"])
@on_two_seeds
def test_unannounced_loads_are_spared_and_leave_the_estimate_alone(world, worker):
    finished = [world.run(slowdown=10 if world.random.random() < 0.05 else 1, worker=worker) for _ in range(1000)]
    assert within(world.estimate(), USUAL_SECONDS, 0.1)
    assert finished[300:].count(False) <= 14


@on_most_seeds
def test_loads_that_follow_a_pause_are_covered_only_after_one(world):
    traffic, now, job, finished = Traffic(), 0, llm(200, 20), []
    for number in range(400):
        paused = number % 40 == 39
        now += 300 if paused else world.random.uniform(0, 30)
        run, seconds = traffic.start("box", MODEL, job, at=now), world.noisy(2 + 40 * paused)
        finished.append(world.run(job, seconds=seconds, worker="box", conditions=run.conditions))
        traffic.finish(run, at=(now := now + seconds))
    rested, steady = (traffic.preview("box", MODEL, at=now + pause) for pause in (300, 5))
    assert all(finished[39::40])
    assert 42 * 1.1 < world.deadline(job, worker="box", conditions=rested) < 150
    assert world.deadline(job, worker="box", conditions=steady) < 3 * world.estimate(job, conditions=steady) < 7


@pytest.mark.parametrize("first", [None, "old"])
@on_most_seeds
def test_new_workers_that_load_unannounced_do_not_move_the_estimate(world, first):
    for _ in range(50):
        world.run(llm(), seconds=world.noisy(2), worker=first)
    before = world.estimate()
    for number in range(4):
        world.completed(llm(), world.noisy(42), worker=f"new-{number}")
    assert within(world.estimate(), before, 0.1)
    assert world.deadline(worker="fifth") > 42 > 10 * world.deadline(worker=first)


@pytest.mark.parametrize("rounds_before", [0, 20])
@on_most_seeds
def test_an_honestly_slow_worker_gets_its_own_estimate_and_deadline(world, rounds_before):
    slow, *others = world.crew(5, rounds_before)
    before = world.deadline(worker=others[0]) if rounds_before else 1.3 * USUAL_SECONDS
    finished = [world.run(worker=name, slowdown=4 if name == slow else 1) for name in [slow, *others] * 60]
    assert finished[::5].count(False) <= 5
    assert within(world.estimate(worker=slow), 4 * USUAL_SECONDS, 0.15)
    assert within(world.deadline(worker=others[0]), before, 0.2)
    assert world.flagged() == {slow: "slow"}


@pytest.mark.parametrize("most", [1, 3, 10])
@on_most_seeds
def test_a_worker_that_always_hangs_gains_a_bounded_deadline_and_moves_no_other(world, most):
    world = World(world.seed, max_worker_slowdown=most)
    hung, *others = world.crew(5, rounds=20)
    before = world.deadline(worker=others[0])
    for name in [hung, *others] * 40:
        world.run(worker=name, slowdown=math.inf if name == hung else 1)
        assert world.deadline(worker=hung) <= most * world.deadline(worker=others[0]) * (1 + 1e-9)
    assert within(world.deadline(worker=others[0]), before, 0.2)
    assert world.flagged() == {hung: "slow"}


@on_most_seeds
def test_one_odd_task_does_not_flip_the_verdicts(world):
    for name in ["slow", "a", "b"] * 20:
        world.run(worker=name, slowdown=5 if name == "slow" else 1)
    assert world.flagged() == {"slow": "slow"}
    world.completed(llm(), 4 * USUAL_SECONDS, worker="a")
    assert world.flagged() == {"slow": "slow"}


@on_most_seeds
def test_without_budgets_a_hung_task_is_held_for_a_few_times_the_longest(world):
    longest = 0
    for _ in range(300):
        job = llm(world.random.randint(100, 4000), round(world.random.lognormvariate(5.3, 0.8)))
        world.completed(job, seconds := world.noisy(true_seconds(job)))
        longest = max(longest, seconds)
    assert world.deadline(LlmWorkload(text_input_bytes=2000)) < 8 * longest


@on_most_seeds
def test_a_first_deadline_follows_what_the_model_takes_now(world):
    for seconds in [1000] * 12 + [2] * 500:
        world.completed(llm(), world.noisy(seconds))
    assert world.deadline(gpu=Gpu("Twin", GPU.vram)) < 200


@pytest.mark.parametrize("before", [50, 200, 400])
@on_most_seeds
def test_a_record_that_becomes_twice_as_slow_says_so(world, before):
    for _ in range(before):
        world.run()
    assert within(world.estimator.records()[0].speed_change, 1, 0.1)
    for _ in range(30):
        world.run(slowdown=2)
    assert 1.7 <= world.estimator.records()[0].speed_change <= 2.3


@on_two_seeds
def test_a_server_that_is_never_idle_is_followed_when_it_slows(world):
    for slowdown in [1] * 500 + [2] * 150:
        world.run(slowdown=slowdown * 2.05, conditions=Conditions(in_flight=3))
    assert within(world.estimate(conditions=Conditions(in_flight=3)), 4.1 * USUAL_SECONDS, 0.1)


@on_most_seeds
def test_identical_jobs_give_the_total_and_leave_the_split_assumed(world):
    for _ in range(100):
        world.run(llm())
    estimate = world.estimator.estimate(MODEL, llm(), gpu=GPU)
    assert within(estimate.seconds, USUAL_SECONDS, 0.05)
    assert {"constant", "input", "output"} <= set(estimate.assumed)
    assert estimate.assumed == world.estimator.records()[0].assumed
    for _ in range(30):
        world.run()
    assert world.estimator.records()[0].assumed == ("model_switch", "images", "megapixels")
