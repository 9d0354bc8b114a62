"""Each outside format, with its traps."""

import copy
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tasktime import Gpu, InvalidInput, Workload
from tasktime.sources.defaults import Endpoint
from tasktime.sources.reading import FORMATS
from tests.sources import documents as d
from tests.support.environment import shared

LLM_DOCUMENTS = [d.OLLAMA, d.LLAMACPP, d.VLLM, d.VLLM_BENCHMARK, d.LITELLM, d.OTLP]
LLM_DOCUMENTS += [d.JAEGER, d.PHOENIX, d.LANGFUSE, d.SGLANG]
TABLE_ROW = {"model": "m", "latency_ms": 4500, "usage": {"prompt_tokens": 17, "completion_tokens": 66}}


def numbers(sample):
    return sample.duration_seconds, sample.workload.input_tokens, sample.workload.completion_tokens


@pytest.mark.parametrize("document", [*LLM_DOCUMENTS, TABLE_ROW])
@pytest.mark.parametrize("layout", ["{}", "[\n{}\n]", '{{"data": [{}]}}', "data: {}\n\ndata: [DONE]\n"])
def test_each_format_is_recognised_and_gives_the_same_request(read, document, layout):
    (sample,), _ = read(layout.format(json.dumps(document, indent=1 if layout == "{}" else None)))
    assert numbers(sample) == (4.5, 17, 66)


def test_ollama_counts_only_the_last_chunk_and_only_a_real_load(read):
    chunk, loaded = {"model": "m", "response": "a", "done": False}, d.OLLAMA | {"load_duration": 2 * 10**9}
    no_prompt = {key: value for key, value in d.OLLAMA.items() if key != "prompt_eval_count"}
    samples, skipped = read([chunk, chunk, d.OLLAMA, loaded, no_prompt, {"error": "out of memory"}])
    assert [(s.conditions.model_switched, s.workload.text_input_bytes) for s in samples] == [
        (False, 68),
        (True, 68),
        (False, 0),
    ]
    assert [(s.lines, s.bad) for s in skipped] == [([6], False)]


def test_a_llamacpp_stream_with_running_timings_counts_once(read):
    last = d.LLAMACPP | {"object": "chat.completion.chunk"}
    running = last | {"choices": [{"finish_reason": None}], "timings": last["timings"] | {"predicted_n": 1}}
    assert [numbers(sample) for sample in read([running, running, last])[0]] == [(4.5, 17, 66)]


def test_a_llamacpp_log_gives_its_model_and_keeps_slots_apart(read):
    lines = [
        "0.01 I slot print_timing: id  0 | task 5 | prompt eval time = 1.00 ms / 10 tokens",
        "0.01 I slot print_timing: id  1 | task 6 | prompt eval time = 1.00 ms / 20 tokens",
        "0.01 I slot print_timing: id  0 | task 5 |        eval time = 1.00 ms / 11 tokens",
        "0.01 I slot print_timing: id  0 | task 5 |       total time = 2000.00 ms / 21 tokens",
        "0.01 I slot print_timing: id  1 | task 6 |       total time = 2000.00 ms / 21 tokens",
    ]
    samples, (skipped,) = read(d.LLAMACPP_LOG + "\n".join(lines))
    assert ([numbers(s) for s in samples], skipped.lines) == ([(4.5, 17, 66), (2, 10, 11)], [11])
    assert samples[0].model.name == "smol-q8.gguf"
    assert read(d.LLAMACPP_LOG, fields={"gpu_name": "G", "gpu_vram": 8, "model": "mine"})[0][0].model.name == "mine"


def test_vllm_without_metrics_names_the_flag_that_gives_them(read):
    with pytest.raises(InvalidInput, match="--enable-per-request-metrics"):
        read([d.VLLM | {"metrics": None}])


def test_litellm_skips_cache_hits_and_failures_and_keeps_timeouts(read):
    failure = d.LITELLM | {"status": "failure", "error_information": {"error_class": "RateLimitError"}}
    timeout = failure | {"error_information": {"error_class": "Timeout"}}
    endpoints = {"BOX:11434": Endpoint("A100", 80, "box")}
    (sample,), skipped = read([d.LITELLM | {"cache_hit": True}, failure, timeout], fields={}, endpoints=endpoints)
    assert (sample.timed_out, sample.gpu, sample.worker) == (True, Gpu("A100", 80), "box")
    assert [s.bad for s in skipped] == [False, False]


def test_litellm_gives_embeddings_and_transcriptions_their_own_types(read):
    heard = d.LITELLM | {"call_type": "atranscription", "id": "2", "response": {"text": "x", "duration": 7.5}}
    calls = [d.LITELLM | {"call_type": "aembedding"}, heard, heard | {"response": None}]
    samples, (skipped,) = read(calls, fields={"gpu_name": "G", "gpu_vram": 8, "max_new_tokens": 99})
    assert [s.workload for s in samples] == [
        Workload.of("embedding", input_tokens=17),
        Workload.of("speech", audio_seconds=7.5),
    ]
    assert "audio's length" in skipped.reason and not skipped.bad


@pytest.mark.parametrize("budget", [512, 512.0, "512"])
def test_a_budget_is_read_however_its_number_is_written(read, budget):
    assert read([d.LITELLM | {"model_parameters": {"max_tokens": budget}}])[0][0].workload.max_new_tokens == 512


def test_langfuse_keeps_timeouts_and_skips_what_has_not_ended_or_has_no_usage(read):
    timeout = d.LANGFUSE | {"level": "ERROR", "status_message": "Request timed out.", "usage_details": {}}
    parts = d.LANGFUSE | {
        "id": "o2",
        "usage_details": {"input": 17, "input_cached_tokens": 10, "output": 66, "total": 83},
    }
    samples, skipped = read([timeout, parts, d.LANGFUSE | {"end_time": None}, d.LANGFUSE | {"usage_details": {}}])
    assert (samples[0].timed_out, numbers(samples[1])) == (True, (4.5, 17, 66))
    assert [reason.bad for reason in skipped] == [False, False]


def test_sglang_counts_a_stream_once_and_gets_advice_about_its_own_flags(read):
    running = d.SGLANG | {"meta_info": d.SGLANG["meta_info"] | {"finish_reason": None, "completion_tokens": 1}}
    assert [numbers(sample) for sample in read([running, d.SGLANG])[0]] == [(4.5, 17, 66)]
    with pytest.raises(InvalidInput, match="--export-metrics-to-file"):
        read([d.VLLM | {"metrics": None, "choices": [{"matched_stop": 2}]}])
    with pytest.raises(InvalidInput, match="--output-details"):
        read([{"completed": 9, "total_output_tokens": 99, "total_output_tokens_retokenized": 98}])


def test_a_broken_line_is_one_bad_row_and_the_rest_are_read(read):
    whole = json.dumps(d.OLLAMA)
    samples, skipped = read("\n".join([whole[40:], whole, whole[:-1] + ",", whole, whole[:-9]]))
    assert (len(samples), sorted(line for s in skipped for line in s.lines)) == (2, [1, 3, 5])


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("load_test_requests.csv", 294, (1.249, 39, 55)),
        ("llmperf.json", 148, (4.908430683, 550, 151)),
        ("ollama_chat.json", 1, (10.386172208, 17, 66)),
        ("ollama_stream.jsonl", 1, (4.218611084, 17, 71)),
        ("llamacpp_responses.jsonl", 40, (0.890598, 166, 2)),
    ],
)
def test_real_files_give_the_right_numbers(read, name, count, first):
    samples, skipped = read(
        shared(f"formats/{name}").read_bytes(), fields={"gpu_name": "G", "gpu_vram": 8, "model": "m"}
    )
    assert (len(samples), numbers(samples[0])) == (count, pytest.approx(first))
    assert not any(reason.bad for reason in skipped)


def test_a_real_vllm_summary_says_how_to_get_the_requests(read):
    with pytest.raises(InvalidInput, match="--save-detailed"):
        read(shared("formats/vllm_summary_only.json").read_bytes())


odd_text = st.text(st.characters(), max_size=8) | st.sampled_from(["\ud800", "1e999", "9" * 400, "0001-01-01", "\0"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | odd_text | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(odd_text, inner, max_size=3),
    max_leaves=4,
)


def members(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from members(value[key])


def survives(read, content, **how):
    with suppress(InvalidInput):
        samples, _ = read(content, **how)
        assert all(sample.duration_seconds > 0 for sample in samples)


@pytest.mark.parametrize("document", [*LLM_DOCUMENTS, TABLE_ROW, d.history()])
@settings(max_examples=settings.default.max_examples * 4)
@given(data=st.data())
def test_no_change_to_a_document_crashes_its_reader(read, document, data):
    changed = copy.deepcopy(document)
    for _ in range(data.draw(st.integers(1, 2))):
        places = list(members(changed))
        holder, key = places[data.draw(st.integers(0, len(places) - 1))]
        holder[key] = data.draw(json_values)
    survives(read, [document, changed])


@pytest.mark.parametrize("path", sorted((Path(__file__).parent / "found").iterdir()), ids=lambda path: path.name)
def test_no_input_that_fuzzing_has_found_crashes_a_reader(read, path):
    with pytest.raises(InvalidInput, match="line 1"):
        read(path.read_bytes())


TEXTS = [
    b"model;status;latency_ms;start;end;completion_tokens\nm;ok;1,5;1767607200;31.01.2026 10:00;1.000\n",
    json.dumps([d.OLLAMA] * 2, indent=1).encode(),
    d.LLAMACPP_LOG.encode(),
    d.OLLAMA_VERBOSE.encode(),
    b"",
]


@pytest.mark.parametrize("text", TEXTS, ids=["table", "json", "log", "console", "noise"])
@settings(max_examples=settings.default.max_examples * 4)
@given(data=st.data())
def test_no_damage_to_a_file_crashes_a_reader(read, text, data):
    at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
    junk = data.draw(st.binary(max_size=12) | st.text('0123456789.,;:-+e"\r\n []{}', max_size=12).map(str.encode))
    survives(read, text[:at] + junk + text[at + cut :], format=data.draw(st.none() | st.sampled_from(FORMATS)))
