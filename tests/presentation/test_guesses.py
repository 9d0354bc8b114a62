"""Commands keep guesses apart from measurements, on real traces too."""

import json
import re

import pytest

from tests.support.environment import shared
from tests.support.server import GPU, SAMPLE


def load(tasktime, rows):
    assert tasktime("import", "-", stdin="\n".join(map(json.dumps, rows)).encode()).status == 0


def test_a_gpu_that_never_ran_the_model_is_listed_after_those_that_did(tasktime):
    load(tasktime, [SAMPLE | {"gpu_name": "CPU", "model": "tiny"}, SAMPLE | {"duration_seconds": 9}])
    load(tasktime, [SAMPLE | {"gpu_name": "H100", "duration_seconds": 1}])
    assert [row["gpu_name"] for row in tasktime("estimate", "--model", "qwen", "--json").json] == [
        "H100",
        "RTX 4090",
        "CPU",
    ]
    assert re.search("Measured.*H100.*RTX 4090.*Guesses.*CPU", tasktime("estimate", "--model", "qwen").out, re.DOTALL)


def test_a_basis_names_the_variant_that_it_borrowed_from_and_near_names_are_offered(tasktime):
    sizes = {"num_images": 1, "image_width": 512, "image_height": 512, "steps": 4}
    load(tasktime, [GPU | sizes | {"task_type": "sd", "model": "turbo", "variant": "fp16", "duration_seconds": 2}])
    stated = tasktime("estimate", "--model", "turbo", "--variant", "bf16")
    assert "borrowed from turbo (fp16)" in stated.out and "turbo (bf16) has not been timed" in stated.err
    assert "turbo (fp16)" in tasktime("estimate", "--task-type", "sd", "--model", "trubo").err


def test_a_worker_with_no_peers_is_not_called_normal(tasktime):
    load(tasktime, [SAMPLE | {"worker": "alone"}])
    assert "not judged" in (out := tasktime("workers").out) and "normal" not in out


def test_a_bare_name_is_answered_from_its_own_variant(tasktime):
    tasktime("import", shared("traces/sd_mlenergy.csv"))
    rows = tasktime("estimate", "--model", "stabilityai/sdxl-turbo", "--num-images", 1, "--steps", 25, "--json").json
    (a100,) = [row for row in rows if "A100" in row["gpu_name"]]
    assert not a100["basis"]["fallback_used"] and a100["seconds"] == pytest.approx(2.1, rel=0.25)


@pytest.mark.parametrize(("policy", "fastest"), [("adaptive", 1000), ("relay", 100_000)])
def test_prompts_of_one_length_give_no_absurd_speed(tasktime, policy, fastest):
    tasktime("import", shared("traces/llm_llmperf.csv"), "--policy", policy)
    out = tasktime("records").out
    speeds = [float(value.replace(",", "")) for value in re.findall(r"(\S+) (?:in|out)put tokens/s", out)]
    assert len(speeds) >= out.count("LLM on") > 10 and max(speeds) < fastest and "to load" not in out


def test_an_estimate_says_what_it_took_for_the_sizes_and_the_load_that_were_left_out(tasktime):
    load(tasktime, [SAMPLE | {"in_flight": 40 + n % 9, "duration_seconds": 40 + n % 9} for n in range(30)])
    assert (
        "images 6, image width 512, image height 512, steps 25"
        in tasktime("estimate", "--model", "m", "--steps", 25).out
    )
    assert "as busy as usual" in tasktime("estimate", "--model", "qwen").out
    job = ["--model", "qwen", "--input-tokens", 500, "--max-new-tokens", 80, "--json", "--in-flight"]
    assert [tasktime("estimate", *job, n).json[0]["basis"]["extrapolated"] for n in (0, 44)] == [True, False]


@pytest.mark.parametrize("name", ["4090", "RTX 4009"])
def test_a_mistyped_gpu_gets_the_known_one_as_a_hint(tasktime, name):
    load(tasktime, [SAMPLE])
    assert (
        "Did you mean RTX 4090 (24 GB)?"
        in tasktime("estimate", "--model", "qwen", "--gpu-name", name, "--gpu-vram", 24).err
    )


def test_each_data_type_has_its_own_row_and_their_blend_is_not_called_measured(tasktime):
    load(tasktime, [SAMPLE | {"dtype": "float16", "duration_seconds": 2}, SAMPLE | {"dtype": "float32"}] * 10)
    job = ["estimate", "--model", "qwen", "--input-tokens", 500, "--max-new-tokens", 80]
    measured, blends = tasktime(*job).out.split("Blends")
    assert re.search(r" 2 s.*float16.* 2\.5 s.*float32", measured, re.DOTALL) and "2.25 s" not in measured
    assert "2.25 s" in blends and len(tasktime(*job, "--json").json) == 1


@pytest.mark.parametrize(
    ("loads", "in_flight", "is_assumed"), [([0], 8, True), ([8], 20, True), (range(9), 8, False), (range(9), 40, True)]
)
def test_the_cost_of_load_is_assumed_unless_tasks_have_shown_it(tasktime, loads, in_flight, is_assumed):
    load(tasktime, [SAMPLE | {"in_flight": n, "duration_seconds": 2 + n} for n in list(loads) * 12])
    job = ["estimate", "--model", "qwen", "--input-tokens", 500, "--in-flight", in_flight]
    assert ("in_flight" in tasktime(*job, "--json").json[0]["assumed"]) == is_assumed
    assert ("in flight (assumed)" in tasktime(*job).out) == is_assumed


def test_the_summary_has_the_load_and_a_cache_that_no_task_had_is_assumed(tasktime):
    load(tasktime, [SAMPLE])
    job = ["estimate", "--model", "qwen", "--input-tokens", 500, "--cached-tokens"]
    out = tasktime(*job, 400, "--in-flight", 3, "--model-switched").out
    assert "others in flight 3, cached tokens 400, model must load yes" in " ".join(out.split())
    assert "cache (assumed)" in out
    assert "--cached-tokens: must be at most the input tokens (500)" in tasktime(*job, 501).err


def test_a_job_alone_is_extrapolated_once_the_fit_has_long_followed_busy_tasks(tasktime):
    def after(loads):
        load(
            tasktime, [SAMPLE | {"in_flight": n, "duration_seconds": 2 + n, "worker": f"w{len(loads)}"} for n in loads]
        )
        job = ["estimate", "--model", "qwen", "--input-tokens", 500, "--max-new-tokens", 80, "--in-flight", 0, "--json"]
        return tasktime(*job).json[0]["basis"]["extrapolated"]

    assert [after([0] * 20 + [40] * 5), after([40] * 100), after([0] * 3)] == [False, True, False]


@pytest.mark.parametrize("named", [["--model", "qwen", "--dtype", "float32"], ["--model", "qwen (float32)"]])
def test_a_plan_says_which_data_type_it_chose_and_takes_another(tasktime, short_plans, named):
    load(tasktime, [SAMPLE | {"dtype": "float16"}] * 12 + [SAMPLE | {"dtype": "float32", "duration_seconds": 10}] * 11)
    job = ["plan", "--rate", 1, "--input-tokens", 500, "--completion-tokens", 80, "--within", 30, "--slots", 1]
    chosen, other = (" ".join(tasktime(*job, *model).out.split()) for model in (["--model", "qwen"], named))
    assert "On RTX 4090 this plan is for qwen (float16), which was timed most, and not for qwen (float32)." in chosen
    assert "3 × RTX 4090" in chosen and "11 × RTX 4090" in other and "timed most" not in other
