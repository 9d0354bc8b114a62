"""Values recorded from Crynux Relay, checked through the public library."""

import json
from pathlib import Path

import pytest

from tasktime import Estimator, Gpu, InvalidInput, LlmWorkload, Model, SdWorkload, Settings, measure

VECTORS = Path(__file__).parent / "vectors"


def cases(name):
    return [json.loads(line) for line in (VECTORS / name).read_bytes().splitlines()]


def own_answers(vectors):
    """tasktime's answers to the cases where another implementation may differ from Relay, by name."""
    return {case["name"]: case["answer"] for case in cases("own_answers.jsonl") if case["vectors"] == vectors}


def scenarios():
    found = []
    for case in cases("scenarios.jsonl"):
        if case["op"] == "reset":
            found.append(pytest.param(steps := [], id=case["name"]))
        else:
            steps.append(case)
    return found


def described(model, workload):
    names = {"model": model.name, "variant": model.variant, "dtype": model.dtype}
    if isinstance(workload, SdWorkload):
        sizes = {"sd_units": workload.sd_units}
    else:
        sizes = {name: getattr(workload, name) for name in ("text_input_bytes", "image_count", "image_pixels")}
        sizes["max_new_tokens"] = 256 if workload.max_new_tokens is None else workload.max_new_tokens
    return names | sizes | {"quantize_bits": model.quantize_bits}


def answer(estimator, case):
    gpu = Gpu(case["gpu_name"], case["gpu_vram"]) if case.get("gpu_name") else None
    where = {"gpu": gpu, "min_vram": case.get("min_vram", 0)}
    if case["op"] == "price":
        model, workload = measure(case["task_type"], case["task_args"])
        quote = estimator.quote(model, workload, fee=case["fee"], **where)
        priced = {"estimated_seconds": quote.estimated_seconds, "vram_weight": quote.vram_weight}
        return described(model, workload) | priced | {"priority": quote.priority}
    model = Model(case["model"], **{k: case[k] for k in ("variant", "dtype", "quantize_bits") if k in case})
    if case["op"] == "coefficients":
        return estimator.coefficients(case["task_type"], model, **where)
    kind = LlmWorkload if case["task_type"] == "llm" else SdWorkload
    workload = kind(**{name: case[name] for name in kind.__struct_fields__ if name in case})
    if case["op"] == "sample":
        how = {"duration_seconds": case["duration_seconds"], "execution_dtype": case.get("execution_dtype")}
        return {"accepted": estimator.observe(model, workload, **how, **where)}
    deadline = estimator.deadline(model, workload, **where)
    return {
        "predicted_seconds": deadline.predicted_seconds,
        "timeout_seconds": deadline.timeout_seconds,
        "cold_start": deadline.basis.cold_start,
        "fallback_used": deadline.basis.fallback_used,
    }


@pytest.mark.parametrize("steps", scenarios())
def test_the_relay_policy_gives_relays_numbers(steps):
    check_scenario(Estimator(Settings(policy="relay")), steps)


def check_scenario(estimator, steps):
    for case in steps:
        actual = answer(estimator, case)
        assert actual.keys() == case["expect"].keys()
        for field, expected in case["expect"].items():
            tolerance = case.get("tol", {}).get(field)
            if field == "priority":
                assert abs(actual[field] - int(expected)) <= int(tolerance or 0), case
            elif tolerance:
                assert abs(actual[field] - expected) <= tolerance, (field, case)
            else:
                assert actual[field] == expected, (field, case)


def name_of(case):
    return f"{case['task_type']}-{case['name']}"


def measured(case):
    try:
        return described(*measure(case["task_type"], case["task_args"]))
    except InvalidInput as refusal:
        assert refusal.field_name and refusal.message
        return {"refused": refusal.field_name}


@pytest.mark.parametrize("case", [case for case in cases("workloads.jsonl") if not case.get("quirk")], ids=name_of)
def test_arguments_are_measured_as_relay_measures_them(case):
    actual = measured(case)
    assert ("error" if "refused" in actual else actual) == case["expect"]


@pytest.mark.parametrize("case", [case for case in cases("workloads.jsonl") if case.get("quirk")], ids=name_of)
def test_arguments_that_meet_a_quirk_of_relay_get_our_own_recorded_answer(case):
    assert measured(case) == own_answers("workloads.jsonl")[name_of(case)]
