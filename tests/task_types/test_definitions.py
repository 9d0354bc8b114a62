"""Defining task types in Python: what is accepted, what is refused, and what is learned."""

import hashlib
import random

import pytest

from tasktime import (
    Conditions,
    Estimator,
    Gpu,
    InvalidInput,
    LlmWorkload,
    Model,
    SdWorkload,
    Settings,
    TaskType,
    Workload,
)
from tasktime.codec.tasks import ORDER_FIELDS
from tasktime.codec.vocabulary import CONDITION_FIELDS, OUTCOME_FIELDS, WORKLOAD_FIELDS
from tasktime.sources.table import columns
from tasktime.task_types.task_type import FIELD_NAMES

GPU, MODEL = Gpu("RTX 4090", 24), Model("m")
UPSCALE = TaskType("upscale", sizes=["megapixels", "scale"], terms={"work": "megapixels * scale^2"})
LORAS = TaskType("sd", sizes=["loras"], terms={"lora_load": "loras", "lora_steps": "loras * steps"})
every_policy = pytest.mark.parametrize("policy", ["adaptive", "relay"])


@every_policy
def test_a_defined_type_learns_its_constant_its_term_and_its_load(policy):
    estimator, rng = Estimator(Settings(policy=policy, task_types=[UPSCALE])), random.Random(1)
    for number in range(200):
        megapixels, scale, switched = rng.uniform(0.2, 2), rng.choice([2, 3, 4]), number % 7 == 3
        job, seconds = Workload.of("upscale", megapixels=megapixels, scale=scale), 1 + 0.5 * megapixels * scale**2
        conditions = Conditions(model_switched=switched)
        estimator.observe(MODEL, job, gpu=GPU, duration_seconds=seconds + 9 * switched, conditions=conditions)
    expected = {"constant_seconds": 1, "seconds_per_work": 0.5, "model_switch_seconds": 9}
    assert estimator.coefficients("upscale", MODEL, gpu=GPU) == pytest.approx(expected, rel=0.05)
    estimate = estimator.estimate(MODEL, Workload.of("upscale", megapixels=1.5, scale=4), gpu=GPU)
    assert (estimate.seconds, estimate.terms["work"]) == pytest.approx((13, 12), rel=0.03)


@every_policy
def test_with_no_initial_coefficients_the_deadline_is_the_maximum_until_something_is_learned(policy):
    job = Workload.of("speech", audio_seconds=10)
    estimator = Estimator(Settings(policy=policy))
    assert estimator.deadline(MODEL, job, gpu=GPU).timeout_seconds == 7200
    for _ in range(12):
        estimator.observe(MODEL, job, gpu=GPU, duration_seconds=2)
    assert estimator.deadline(MODEL, job, gpu=GPU).timeout_seconds == 60
    initial = {"speech": {"seconds_per_audio_seconds": 2}}
    told = Estimator(Settings(policy=policy, initial_coefficients=initial))
    assert told.estimate(MODEL, job, gpu=GPU).seconds == 30 + 2 * 10
    assert 100 <= told.deadline(MODEL, job, gpu=GPU).timeout_seconds < 7200


def test_terms_added_to_a_built_in_type_are_learned_but_reach_neither_relay_nor_the_public_endpoint():
    rng = random.Random(1)
    adaptive, relay, plain = (
        Estimator(Settings(policy=policy, task_types=added))
        for policy, added in (("adaptive", [LORAS]), ("relay", [LORAS]), ("relay", []))
    )
    for _ in range(200):
        steps, loras = rng.randint(10, 50), rng.randint(0, 3)
        seconds = 1 + 0.1 * steps + loras * (2 + 0.02 * steps)
        for estimator, extra in ((adaptive, {"loras": loras}), (relay, {"loras": loras}), (plain, {})):
            job = Workload.of("sd", num_images=1, steps=steps, **extra)
            estimator.observe(MODEL, job, gpu=GPU, duration_seconds=seconds)
    estimate = adaptive.estimate(MODEL, Workload.of("sd", num_images=1, steps=30, loras=2), gpu=GPU)
    assert (estimate.seconds, estimate.terms["lora_load"]) == pytest.approx((9.2, 4), rel=0.05)
    assert adaptive.coefficients("sd", MODEL, gpu=GPU).keys() == {"overhead_seconds", "seconds_per_sd_pixel_step"}
    assert relay.coefficients("sd", MODEL, gpu=GPU) == plain.coefficients("sd", MODEL, gpu=GPU)


def test_a_workload_of_a_released_type_is_its_class():
    assert Workload.of("sd", num_images=1, steps=30) == SdWorkload(num_images=1, steps=30)
    assert Workload.of("llm", input_tokens=5.0) == LlmWorkload(input_tokens=5.0) == LlmWorkload(input_tokens=5)
    assert Workload.of("sd", steps=30, loras=2).sizes == SdWorkload(steps=30).sizes | {"loras": 2}


@pytest.mark.parametrize("value", [5.5, float("nan"), float("inf"), True, "5"])
def test_a_count_that_is_not_whole_is_refused(value):
    with pytest.raises(InvalidInput, match="input_tokens: must be a whole number"):
        LlmWorkload(input_tokens=value)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: Workload.of("upscale", megapixel=0), "megapixel: is not a size of task_type upscale; did you mean"),
        (lambda: Workload.of("sd", loras=1), "loras: is not a size of task_type sd"),
        (lambda: Workload.of("upscale", scale=-1), "scale: must be a finite number, zero or more"),
        (lambda: Workload.of("asr"), "task_type: must be one of llm, sd, video, speech, embedding, upscale"),
    ],
)
def test_a_job_that_its_type_does_not_describe_is_refused_and_changes_nothing(job, message):
    estimator = Estimator(Settings(task_types=[UPSCALE]))
    for verb, more in (
        (estimator.observe, {"duration_seconds": 1}),
        (estimator.estimate, {}),
        (estimator.deadline, {}),
    ):
        with pytest.raises(InvalidInput, match=message):
            verb(MODEL, job(), gpu=GPU, **more)
    assert estimator.records() == []


@pytest.mark.parametrize(
    "text", ["a + b", "a / b", "a^-1", "a^0", "2 * a", "a b", "", "(a * b)^2", "__import__('os').getcwd()", "a^7", 3]
)
def test_a_term_that_is_no_product_of_powers_is_refused_by_name(text):
    with pytest.raises(InvalidInput) as refusal:
        TaskType("t", sizes=["a", "b"], terms={"work": text})
    assert refusal.value.field_name == "task_types.t.terms.work"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: TaskType("t", ["scale"], {"work": "scal^2"}),
            "scal is not one of this type's sizes; did you mean scale",
        ),
        (lambda: TaskType("t", ["duration_seconds"]), "duration_seconds clashes with the field duration_seconds"),
        (lambda: TaskType("t", ["gpuname"]), "gpuname clashes with the field gpu_name"),
        (lambda: TaskType("t", ["a", "a"]), "a clashes with the field a"),
        (lambda: TaskType("sd", ["steps"]), "sd has steps already"),
        (lambda: TaskType("sd", ["loras"], {"work": "loras"}), "terms.work: sd has such a term already"),
        (lambda: TaskType("t", ["a"], {"curvature": "a"}), "terms.curvature: estimates already use this name"),
        (lambda: TaskType("../t"), "must be 1 to 40 lowercase letters"),
        (lambda: TaskType("t", "audio_seconds"), "sizes: must be a list"),
        (lambda: TaskType("t", list("abcdefghi")), "at most 8 names"),
        (lambda: TaskType("t", ["a"], dict.fromkeys("abcdefghijklm", "a")), "at most 12 terms"),
        (lambda: Settings(task_types=[TaskType(f"t{n}") for n in range(65)]), "at most 64 task types"),
        (lambda: Settings(task_types=[UPSCALE, UPSCALE]), "task_types.upscale: is defined twice"),
        (lambda: Settings(task_types={"t": {"size": ["a"]}}), "task_types.t.size: unknown key; did you mean sizes"),
    ],
)
def test_a_bad_definition_is_refused_with_its_name(make, message):
    with pytest.raises(InvalidInput, match=message):
        make()


def test_no_size_can_take_the_name_of_a_field_that_would_not_give_way_to_it():
    give_way = {*WORKLOAD_FIELDS, *CONDITION_FIELDS, *OUTCOME_FIELDS}
    assert {*ORDER_FIELDS, *columns.FIELDS} - give_way <= FIELD_NAMES


def test_the_names_that_sizes_cannot_have_are_those_of_release_1_1():
    digest = hashlib.sha256(" ".join(sorted(FIELD_NAMES)).encode()).hexdigest()
    assert digest.startswith("21f4e94f7a4bb888"), "a name that was allowed may be in a user's store"
