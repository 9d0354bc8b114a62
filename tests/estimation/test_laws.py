"""Laws that hold for every policy and task type, whatever has been learned."""

import math
import threading

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tasktime import Conditions, Estimator, Gpu, InvalidInput, LlmWorkload, Model, Settings
from tasktime.domain.sample import Outcome, Sample
from tasktime.domain.workload import Workload
from tasktime.estimation.engine import Engine
from tasktime.settings import POLICIES, task_types_of
from tasktime.task_types.task_type import TaskType
from tests.estimation.world import GPU, MODEL, World, llm, true_seconds
from tests.support.engines import facade

DEFINED = [TaskType("upscale", sizes=["megapixels", "scale"], terms={"work": "megapixels * scale^2"})]
TASK_TYPES = task_types_of(Settings(task_types=DEFINED))
GPUS = [GPU, Gpu("A100", 24), Gpu("H100", 80)]
MODELS = [MODEL, Model("other", dtype="float16"), Model("other")]
every_type = pytest.mark.parametrize("task_type", ["llm", "sd", "video", "upscale"])
every_policy = pytest.mark.parametrize("policy", POLICIES)


def workloads(task_type):
    if task_type != "llm":
        sizes = dict.fromkeys(TASK_TYPES[task_type].sizes, st.integers(1, 2**15))
        return st.builds(Workload.of, st.just(task_type), **sizes)
    count = st.integers(0, 5000) | st.integers(0, 2**62)
    sizes = dict.fromkeys(["text_input_bytes", "completion_tokens", "image_count", "image_pixels"], count)
    return st.builds(LlmWorkload, model_switched=st.booleans(), **sizes)


def conditions():
    count, amount = (
        st.none() | st.integers(0, 50) | st.integers(0, 2**62),
        st.none() | st.floats(0, 500) | st.floats(0, 2**62),
    )
    numbers = {"mean_in_flight": amount, "in_flight_growth": amount, "idle_seconds": amount}
    return st.just(Conditions()) | st.builds(Conditions, in_flight=count, cached_tokens=count, **numbers)


def with_parts(sample, load_share, wait_share):
    load, wait = (share and share * sample.duration_seconds for share in (load_share, wait_share))
    return msgspec.structs.replace(sample, outcome=Outcome(load_seconds=load, wait_seconds=wait))


def logs(task_type):
    sample = st.builds(
        Sample,
        model=st.sampled_from([MODEL] * 4 + MODELS),
        workload=workloads(task_type),
        gpu=st.sampled_from([GPU] * 4 + GPUS),
        duration_seconds=st.floats(0.5, 50) | st.floats(1e-300, 1e300),
        timed_out=st.sampled_from([False, False, False, True]),
        worker=st.sampled_from([None, "a", "b", "c", "d"]),
        conditions=conditions(),
    )
    share = st.sampled_from([None, None, 0, 0.01, 0.5])
    return st.lists(st.builds(with_parts, sample, share, share), max_size=40)


def fed(policy, log):
    estimator = Engine(Settings(policy=policy, warmup_samples=3, task_types=DEFINED))
    for sample in log:
        estimator.learn(sample)
    return estimator


def answers(engine, job):
    estimator = facade(engine)
    return [
        (
            estimator.estimate(model, job, gpu=gpu),
            estimator.estimate(model, job, min_vram=gpu.vram),
            estimator.deadline(model, job, gpu=gpu, worker="a"),
            estimator.deadline(model, job, gpu=gpu, conditions=Conditions(in_flight=3, in_flight_growth=1)),
        )
        for gpu in GPUS
        for model in [*MODELS, Model("unknown")]
    ] + [estimator.records(), estimator.workers()]


def coefficients(estimator, task_type):
    return [facade(estimator).coefficients(task_type, model, gpu=gpu) for gpu in GPUS for model in MODELS]


@every_policy
@every_type
@given(data=st.data())
def test_coefficients_are_finite_and_not_negative_and_terms_add_up(policy, task_type, data):
    estimator = fed(policy, data.draw(logs(task_type)))
    assert all(0 <= value < math.inf for found in coefficients(estimator, task_type) for value in found.values())
    estimate = facade(estimator).estimate(
        MODEL, data.draw(workloads(task_type)), gpu=GPU, worker="a", conditions=data.draw(conditions())
    )
    assert 0 <= estimate.low_seconds <= estimate.typical_seconds <= estimate.high_seconds < math.inf
    scale = max(map(abs, estimate.terms.values()))
    assert sum(estimate.terms.values()) == pytest.approx(estimate.seconds, abs=1e-9 * scale)


@every_policy
@every_type
@given(data=st.data())
def test_more_work_never_takes_less_time_or_gets_a_shorter_deadline(policy, task_type, data):
    estimator = fed(policy, data.draw(logs(task_type)))
    small, other = data.draw(workloads(task_type)), data.draw(workloads(task_type))
    large = Workload.of(task_type, **{name: max(size, other.sizes[name]) for name, size in small.sizes.items()})
    if task_type == "llm":
        large = msgspec.structs.replace(large, model_switched=small.model_switched or other.model_switched)
    met = data.draw(conditions())
    for gpu in GPUS:
        less, more = (facade(estimator).estimate(MODEL, job, gpu=gpu, conditions=met).seconds for job in (small, large))
        assert less <= more * (1 + 1e-12)
        less, more = (
            facade(estimator).deadline(MODEL, job, gpu=gpu, conditions=met).unclamped_seconds for job in (small, large)
        )
        assert less <= more * (1 + 1e-12) < math.inf


@every_policy
@every_type
@given(data=st.data())
def test_reads_change_nothing_and_restoring_a_snapshot_equals_going_on(policy, task_type, data):
    before, after, job = (
        data.draw(logs(task_type)),
        data.draw(logs(task_type)),
        data.draw(workloads(task_type)),
    )
    read = fed(policy, before)
    restored = Engine.restored(read.settings, list(read.dump()))
    assert answers(read, job) == answers(read, job)
    for sample in after:
        read.learn(sample)
        restored.learn(sample)
    assert answers(read, job) == answers(restored, job) == answers(fed(policy, before + after), job)


@every_policy
@every_type
@given(data=st.data())
def test_timeouts_change_no_coefficient(policy, task_type, data):
    estimator = fed(policy, data.draw(logs(task_type)))
    before = coefficients(estimator, task_type), sum(record.samples for record in facade(estimator).records())
    for sample in data.draw(logs(task_type)):
        estimator.learn(msgspec.structs.replace(sample, timed_out=True))
    assert (
        coefficients(estimator, task_type),
        sum(record.samples for record in facade(estimator).records()),
    ) == before


@every_policy
@every_type
def test_memory_per_record_is_bounded(policy, task_type):
    world, estimator, sizes = World(0), Engine(Settings(policy=policy, task_types=DEFINED)), []
    for number in range(1, 3001):
        job = (
            world.job()
            if task_type == "llm"
            else Workload.of(task_type, **{TASK_TYPES[task_type].sizes[-1]: 1 + number % 30})
        )
        facade(estimator).observe(MODEL, job, gpu=GPU, duration_seconds=world.noisy(20), worker=f"w{number % 12}")
        if number % 1000 == 0:
            sizes.append(sum(map(len, estimator.dump())))
    assert max(sizes) < min(30_000, 1.05 * sizes[0])


@every_policy
@pytest.mark.parametrize("seconds", [0, -1, math.nan, math.inf, "7", None, True, 10**400])
def test_a_refused_sample_names_its_field_and_leaves_no_record(policy, seconds):
    estimator = Estimator(Settings(policy=policy))
    with pytest.raises(InvalidInput) as refusal:
        estimator.observe(MODEL, llm(), gpu=GPU, duration_seconds=seconds, worker="w")
    assert refusal.value.field_name == "duration_seconds"
    assert estimator.records() == estimator.workers() == []


@every_policy
def test_queries_for_made_up_models_leave_nothing_behind(policy):
    estimator = fed(policy, [Sample(model=MODEL, workload=llm(), gpu=GPU, duration_seconds=3)])
    engine, estimator = estimator, facade(estimator)
    estimator.records()
    before = list(engine.dump())
    for number in range(1000):
        estimator.coefficients("llm", Model(f"made-up-{number}"), min_vram=8)
        estimator.deadline(Model(f"made-up-{number}"), llm(), gpu=Gpu(f"gpu-{number}", 24), worker=f"w{number}")
    assert list(engine.dump()) == before
    assert len(engine.catalog.by_family) == len(engine.catalog.by_gpu) == 1


@every_policy
def test_an_estimator_may_be_shared_between_threads(policy):
    estimator = Estimator(Settings(policy=policy))

    def work(seed):
        world = World(seed)
        for number in range(300):
            job, model = world.job(), Model(f"m{number % 7}")
            estimator.observe(model, job, gpu=GPU, duration_seconds=true_seconds(job), worker=f"w{seed}")
            estimator.estimate(model, job, min_vram=8), estimator.records(), estimator.workers()

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sum(record.samples for record in estimator.records()) == 1200
