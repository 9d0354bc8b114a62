"""Estimates with no sample at all."""

import random
from pathlib import Path

import pytest
from msgspec.structs import replace

from benchmarks import dayzero
from tasktime import (
    Estimator,
    Gpu,
    InvalidInput,
    LlmWorkload,
    Model,
    SdWorkload,
    Settings,
    Store,
    VideoWorkload,
    Workload,
)
from tasktime.client import Client
from tasktime.domain.identity import UNKNOWN_VRAM
from tasktime.estimation.engine import Engine
from tasktime.hardware import tables
from tests.support.environment import shared
from tests.support.server import SAMPLE

H100, GEFORCE, T4 = Gpu("NVIDIA H100 80GB HBM3", 80), Gpu("NVIDIA GeForce RTX 4090", 24), Gpu("Tesla T4", 16)
UNKNOWN_GPU, UNKNOWN_MODEL = Gpu("Mystery", 24), Model("mystery")
SMALL, MIDDLE, LARGE = Model("llama3.1:8b"), Model("qwen3:14b"), Model("llama3.1:70b")
JOB = LlmWorkload(input_tokens=1000, max_new_tokens=500)
DONE = replace(JOB, completion_tokens=500)


def seconds(estimator, model, gpu, job=JOB):
    return estimator.estimate(model, job, gpu=gpu).seconds


def taught(model, gpu, times_the_guess, samples=10):
    estimator = Estimator()
    duration = times_the_guess * seconds(estimator, model, gpu)
    for _ in range(samples):
        estimator.observe(model, DONE, duration_seconds=duration, gpu=gpu)
    return estimator


def test_the_targets_hold_on_published_speeds():
    assert [target for target in dayzero.targets(dayzero.load(shared("dayzero"))) if target.missed] == []


def test_a_guess_says_what_it_assumed_and_has_a_wide_range():
    estimate = Estimator().estimate(LARGE, JOB, gpu=H100)
    assert "a guess from hardware: 70B parameters of 4.85 bits on NVIDIA H100 (3,350 GB/s" in str(estimate.basis)
    assert (estimate.basis.samples, estimate.basis.cold_start, estimate.fits) == (0, True, True)
    assert 3 * estimate.low_seconds < estimate.high_seconds
    assert sum(estimate.terms.values()) == pytest.approx(estimate.seconds)
    assert estimate.terms["output"] == pytest.approx(0.9 * estimate.seconds, rel=0.1)


@pytest.mark.parametrize(
    ("model", "job", "gpu", "published"),
    [
        ("Wan2.1-T2V-1.3B", VideoWorkload(steps=50), GEFORCE, 240),  # Wan's README: "about 4 minutes"
        ("whisper-large", Workload.of("speech", audio_seconds=950), GEFORCE, 80),  # these two: vphill's gist
        ("whisper-small.en", Workload.of("speech", audio_seconds=950), Gpu("RTX 3090", 24), 28),
    ],
)
def test_video_and_speech_are_near_published_timings(model, job, gpu, published):
    estimate = Estimator().estimate(Model(model), job, gpu=gpu)
    assert estimate.low_seconds < published < estimate.high_seconds


@pytest.mark.parametrize(
    ("model", "gpu", "fits"),
    [
        (LARGE, GEFORCE, False),
        (LARGE, Gpu("2x RTX 4090", 48), True),
        (LARGE, Gpu("2x RTX 4090", 24), True),
        (Model("meta-llama/Llama-3.1-70B"), H100, False),
        (Model("meta-llama/Llama-3.1-70B", quantize_bits=8), H100, True),
        (Model("llama-3.1-70b"), H100, None),
        (Model("llama-3.1-405b"), T4, False),
        (Model("qwen3:30b"), T4, False),
        (LARGE, UNKNOWN_GPU, None),
        (UNKNOWN_MODEL, T4, None),
    ],
)
def test_fits(model, gpu, fits):
    estimate = Estimator().estimate(model, JOB, gpu=gpu)
    assert estimate.fits is fits and ("do not fit" in str(estimate.basis)) is (fits is False)


def test_a_gpu_that_has_run_a_model_is_not_said_to_be_too_small_but_a_timeout_proves_nothing():
    estimator = Estimator()
    estimator.observe_timeout(LARGE, JOB, after_seconds=5000, gpu=GEFORCE)
    assert estimator.estimate(LARGE, JOB, gpu=GEFORCE).fits is False
    estimator.observe(LARGE, DONE, duration_seconds=2000, gpu=GEFORCE)
    assert estimator.estimate(LARGE, JOB, gpu=GEFORCE).fits is None
    assert estimator.estimate(LARGE, JOB, gpu=T4).fits is False
    assert seconds(estimator, SMALL, GEFORCE) == seconds(Estimator(), SMALL, GEFORCE)  # its slowness is its own


def test_other_models_correct_a_guess_on_their_own_gpu_only():
    estimator, new = taught(SMALL, GEFORCE, 4), Estimator()
    assert seconds(estimator, MIDDLE, GEFORCE) == pytest.approx(2 * seconds(new, MIDDLE, GEFORCE))
    assert "times 2, going by 1 other model" in str(estimator.estimate(MIDDLE, JOB, gpu=GEFORCE).basis)
    assert seconds(estimator, MIDDLE, H100) == seconds(new, MIDDLE, H100)


def test_the_same_model_on_another_card_is_scaled_by_how_they_compare_on_paper():
    assert seconds(taught(SMALL, GEFORCE, 4), SMALL, T4) == pytest.approx(4 * seconds(Estimator(), SMALL, T4))


@pytest.mark.parametrize(("fixed", "per_token"), [(0.05, 0.003), (0.05, 0.2), (3, 0.01)])
def test_a_guess_gives_way_within_a_few_samples(fixed, per_token):
    estimator, draw = Estimator(), random.Random(0)
    for tokens in (300, 40, 700, 150):
        duration = (fixed + per_token * tokens) * draw.lognormvariate(0, 0.02)
        estimator.observe(SMALL, replace(JOB, completion_tokens=tokens), duration_seconds=duration, gpu=GEFORCE)
    assert seconds(estimator, SMALL, GEFORCE) == pytest.approx(fixed + per_token * 500, rel=0.1)


@pytest.mark.parametrize(
    ("model", "job"),
    [(SMALL, JOB), (SMALL, replace(JOB, text_input_bytes=0, input_tokens=50_000)), (Model("sdxl"), SdWorkload())],
)
def test_a_guess_shortens_no_limit(model, job):
    guessed, blind = (Estimator().deadline(model, job, gpu=gpu) for gpu in (H100, UNKNOWN_GPU))
    assert guessed.predicted_seconds < blind.predicted_seconds / 10
    assert guessed.timeout_seconds == blind.timeout_seconds
    assert guessed.first_token_timeout_seconds == blind.first_token_timeout_seconds


def test_a_slow_guess_lengthens_the_first_deadline():
    deadline = Estimator().deadline(LARGE, JOB, gpu=Gpu("Apple M1 Max", 64))
    assert deadline.unclamped_seconds == pytest.approx(6 * deadline.predicted_seconds)


@pytest.mark.parametrize("settings", [{"policy": "relay"}, {"initial_coefficients": {"llm": {"constant_seconds": 5}}}])
def test_relay_and_a_users_initial_coefficients_take_no_guess(settings):
    estimator = Estimator(Settings(**settings))
    assert seconds(estimator, SMALL, H100) == seconds(estimator, UNKNOWN_MODEL, UNKNOWN_GPU) > 50


def test_the_public_coefficients_take_no_guess():
    new, estimator = Estimator(), taught(SMALL, GEFORCE, 1)
    assert new.coefficients("llm", SMALL, gpu=H100) == new.coefficients("llm", UNKNOWN_MODEL, gpu=UNKNOWN_GPU)
    measured = estimator.coefficients("llm", SMALL, gpu=GEFORCE)
    assert (
        estimator.coefficients("llm", SMALL, gpu=T4) == estimator.coefficients("llm", MIDDLE, gpu=GEFORCE) == measured
    )


def test_an_unknown_name_says_how_to_describe_it_and_has_a_very_wide_range():
    estimate = Estimator().estimate(UNKNOWN_MODEL, JOB, gpu=UNKNOWN_GPU)
    assert estimate.seconds == pytest.approx(80.4) and estimate.high_seconds > 10 * estimate.low_seconds
    assert 'describe [gpus."Mystery"] and [models."mystery"] in the settings' in str(estimate.basis)


@pytest.mark.parametrize(
    ("gpu", "model"),
    [
        ({"like": "RTX 4090"}, {"like": "llama3.1:8b"}),
        ({"bandwidth_gb_per_second": 1010, "tflops": 165}, {"billion_parameters": 8, "bits": 4.85}),
        ({"like": "RTX 3090 Ti", "tflops": 165, "price_per_hour": 0}, {"like": "a/b-8b", "bits": 4.85}),
    ],
)
def test_a_description_stands_in_for_the_tables(gpu, model):
    estimator = Estimator(Settings(gpus={"mystery": gpu}, models={"Mystery": model}))
    assert seconds(estimator, UNKNOWN_MODEL, UNKNOWN_GPU) == seconds(Estimator(), SMALL, GEFORCE)
    two, like_two = Gpu("2x Mystery", 48), Gpu("2x RTX 4090", 48)
    assert seconds(estimator, UNKNOWN_MODEL, two) == seconds(Estimator(), SMALL, like_two)


def test_a_price_alone_changes_no_guess():
    estimator = Estimator(Settings(gpus={gpu.name: {"price_per_hour": 2} for gpu in (H100, UNKNOWN_GPU)}))
    for gpu in (H100, UNKNOWN_GPU):
        assert estimator.estimate(SMALL, JOB, gpu=gpu) == Estimator().estimate(SMALL, JOB, gpu=gpu)


@pytest.mark.parametrize(
    ("toml", "error"),
    [
        ('[gpus."X"]\ntflop = 5', 'gpus."X".tflop: unknown key; did you mean tflops?'),
        ('[gpus."X"]\ntflops = 5', 'gpus."X": needs both bandwidth_gb_per_second and tflops'),
        ('[gpus."X"]\nlike = "Y"', 'gpus."X".like: no card is known as Y'),
        ('[gpus."X"]\nprice_per_hour = -1', 'gpus."X".price_per_hour: must be a finite number, zero or more'),
        ("[gpus]\nX = 5", 'gpus."X": must be a table'),
        ('[models."x"]\nbits = 4', 'models."x": needs billion_parameters'),
        ('[models."x"]\nlike = "y"', 'models."x".like: no model is known as y'),
        ('[models."x"]\nbillion_parameters = "8B"', 'models."x".billion_parameters: must be a number'),
        ('[models."x"]\nbillion_parameters = 8\nactive_billion_parameters = 9', "must not exceed billion_parameters"),
    ],
)
def test_a_bad_description_names_its_key(tasktime, toml, error):
    Path("tasktime.toml").write_text(toml)
    run = tasktime("estimate", "--model", "x")
    assert run.status == 2 and error in run.err and "tasktime.toml" in run.err


def test_two_descriptions_of_one_name_are_refused():
    with pytest.raises(InvalidInput, match="is described twice"):
        Settings(gpus={"my card": {"like": "T4"}, "My-Card": {"like": "H100"}})


def test_the_command_compares_named_cards_with_no_store(tasktime):
    job = [
        "--model",
        LARGE.name,
        "--max-new-tokens",
        500,
        "--gpu",
        "RTX 4090",
        "--gpu",
        "2x A100 40GB",
        "--gpu",
        "H100",
    ]
    rows = [(row["gpu_name"], row["gpu_vram"], row["fits"]) for row in tasktime("estimate", *job, "--json").json]
    assert rows == [("H100", 80, True), ("2x A100 40GB", 80, True), ("RTX 4090", 24, False)]
    assert tasktime("estimate", *job).out.count("DOES NOT FIT") == 1 and not Path("tasktime.db").exists()
    assert '"Mystery 24GB"' in tasktime("estimate", *job, "--gpu", "Mystery").err


def test_the_service_the_client_and_the_calculator_say_what_does_not_fit(server):
    asked = {"task_type": "llm", "model": LARGE.name}
    assert server.post("/v2/estimates", asked | {"gpu_name": "T4", "gpu_vram": 16})["fits"] is False
    with Client(server.url) as client:
        assert client.estimate(LARGE, JOB, gpu=T4) == Estimator().estimate(LARGE, JOB, gpu=T4)
    page = server.http.get("/calculator", params=asked | {"candidates": "T4, H100"}).text
    assert page.count("a guess from hardware") == 2 and page.count("The model does not fit") == 1
    refused = server.http.get("/calculator", params=asked | {"candidates": "<b>"})
    assert refused.status_code == 400 and "the memory of &lt;b&gt; is not known" in refused.text


def test_no_page_gives_a_memory_to_a_server_that_is_known_only_by_its_address(server):
    server.post("/v2/samples", [SAMPLE | {"model": "addressed", "gpu_name": "box:8000", "gpu_vram": UNKNOWN_VRAM}])
    for path in ("/", "/calculator?task_type=llm&model=addressed"):
        page = server.http.get(path).text
        assert "box:8000" in page and ">1 GB" not in page


def test_a_snapshot_is_thrown_away_when_a_table_or_a_description_changes(tasktime, monkeypatch):
    Path("timings.csv").write_text(
        "task_type,model,gpu_name,gpu_vram,input_tokens,completion_tokens,duration_seconds\nllm,mystery,T4,16,1000,500,20\n"
    )
    assert tasktime("import", "timings.csv").status == 0
    learned, learn = [], Engine.learn
    monkeypatch.setattr(Engine, "learn", lambda engine, sample: learned.append(sample) or learn(engine, sample))

    def opened(**settings):
        learned.clear()
        with Store("tasktime.db", **settings) as store:
            return seconds(store, UNKNOWN_MODEL, T4, LlmWorkload(completion_tokens=0)), len(learned)

    constant, replayed = opened()
    assert constant > 5 and not replayed
    monkeypatch.setattr(tables, "digest", lambda: "0" * 64)
    assert opened() == (constant, 1)
    constant, replayed = opened(settings=Settings(models={"mystery": {"like": SMALL.name}}))
    assert constant < 0.1 and replayed
    assert opened()[0] == constant


def test_a_cards_name_in_the_address_of_a_proxys_server_makes_no_guess():
    estimate = Estimator().estimate(LARGE, JOB, gpu=Gpu("h100-box:8000", 1))
    assert estimate.fits is None and '[endpoints."h100-box:8000"]' in str(estimate.basis)
