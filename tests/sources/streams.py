"""A request of 4.5 s in each format, with the time to its first token and its longest gap where that gives them."""

import json

from tests.sources import documents as d

START = 1_767_607_200
TABLE = "model,output_tokens,duration_seconds,{}\nm,3,4.5,{}"
EVENT = "First Token Stream Event"


def part(second, text="word", model="qwen3:8b"):
    return {
        "model": model,
        "created_at": f"2026-01-05T10:00:{second:06.3f}Z",
        "message": {"content": text},
        "done": False,
    }


def otlp(events=(), **attributes):
    return [d.export(d.span(1, **d.USAGE, **attributes) | {"events": list(events)})]


def sglang(request, **meta_info):
    return [d.SGLANG | {"obj": request, "meta_info": d.SGLANG["meta_info"] | meta_info}]


DONE = d.OLLAMA | {"created_at": "2026-01-05T10:00:04.5Z", "eval_duration": 3_000_000_000}
JAEGER_LOG = {"timestamp": START * 10**6 + 500_000, "fields": [{"key": "event", "value": EVENT}]}
VLLM_SPAN = {"gen_ai__latency__time_to_first_token": 1.5, "gen_ai__latency__time_in_queue": 1.0}
INFERENCE = {"gen_ai__latency__time_in_model_inference": 3.5}
LITELLM_TABLE = "call_type,model,spend,prompt_tokens,completion_tokens,startTime,completionStartTime,endTime\n"
LOADING_LOG = """\
2026-01-05T10:00:00.000Z srv    load_model: loading model '/models/Smol-Q8.gguf'
2026-01-05T10:00:02.000Z main: model loaded
2026-01-05T10:00:04.500Z prompt eval time =     500,00 ms /    17 tokens
2026-01-05T10:00:04.500Z        eval time =    2000,00 ms /    66 tokens
2026-01-05T10:00:04.500Z       total time =    2500,00 ms /    83 tokens
"""

CASES = {
    "table, our names": (TABLE.format("first_token_seconds,longest_gap_seconds", "0.5,2.5"), 0.5, 2.5),
    "table, common names": (TABLE.format("TTFT (ms),max_itl_ms", "500,2500"), 0.5, 2.5),
    "table, a long name": (TABLE.format("time_to_first_token_s", "0.5"), 0.5, None),
    "table, the unit in the cell": (TABLE.format("ttft", "500 ms"), 0.5, None),
    "table, no unit": (TABLE.format("ttft", "0.5"), None, None),
    "table, a title twice": (TABLE.format("ttft_s,ttft_s", "0.5,0.5"), 0.5, None),
    "table, mean gaps": (TABLE.format("itl_ms,inter_token_latency_s,latency_ms_per_token", "9,1,9"), None, None),
    "table, out of range": (TABLE.format("first_token_seconds,longest_gap_seconds", "-1,9"), None, None),
    "table, no numbers": (
        TABLE.format("first_token_seconds,longest_gap_seconds,limit_passed", "0,x,stall"),
        None,
        None,
    ),
    "table, each token's wait": (TABLE.format("latency_ms_per_token", '"[500, 2500, 1500]"'), 0.5, 2.5),
    "table, a message before the tokens": (TABLE.format("latency_ms_per_token", '"[9, 491, 2500, 1500]"'), 0.5, 2.5),
    "table, a duration without waiting": ("model,output_tokens,inference_time_s,ttft_s\nm,3,4.5,0.5", None, None),
    "vllm benchmark": ([d.VLLM_BENCHMARK], 0.5, 2.5),
    "sglang benchmark, a chunk of three": ([d.VLLM_BENCHMARK | {"itls": [[1.5, *[2.5 / 3] * 3], []]}], 0.5, 2.5),
    "benchmark, rounded gaps": ([d.VLLM_BENCHMARK | {"itls": [[2.0, 2.0], []]}], 0.5, 2.0),
    "vllm": ([d.VLLM], 3.5, None),
    "vllm, a long wait and no id": ([d.VLLM | {"id": None}], 3.5, None),
    "sglang": (sglang({}, prefill_finished_time=START + 1.75), 1.5, None),
    "sglang, older, streamed": (sglang({"stream": True}, prefill_finished_ts=START + 1.75), 1.5, None),
    "sglang, older, not streamed": (sglang({"stream": False}, prefill_finished_ts=START + 1.75), None, None),
    "llamacpp": ([d.LLAMACPP | {"id": None}], 0.5, None),
    "llamacpp log": (d.LLAMACPP_LOG, 0.5, None),
    "llamacpp log, after a load": (LOADING_LOG, 2.5, None),
    "ollama": ([DONE], 1.5, None),
    "ollama, no phases": ([d.OLLAMA], None, None),
    "ollama, streamed": ([part(0.5, ""), part(1.75), part(2), part(4.25), DONE], 1.75, 2.25),
    "ollama, two streams mixed": ([part(1), part(2), part(3), DONE | {"eval_count": 2}], 1.5, None),
    "ollama verbose": (d.OLLAMA_VERBOSE, 1.50011, None),
    "litellm": ([d.LITELLM | {"completionStartTime": START + 0.5}], 0.5, None),
    "litellm, not streamed": ([d.LITELLM | {"completionStartTime": START + 4.5}], None, None),
    "litellm, before the start": ([d.LITELLM | {"completionStartTime": START - 1}], None, None),
    "litellm, no time": ([d.LITELLM | {"completionStartTime": "soon"}], None, None),
    "litellm table": (
        LITELLM_TABLE + "acompletion,m,0,17,3," + ",".join(f"2026-01-05 10:00:{s}" for s in ("00", "00.5", "04.5")),
        0.5,
        None,
    ),
    "langfuse": ([d.LANGFUSE | {"completion_start_time": "2026-01-05 10:00:00.750000"}], 0.5, None),
    "langfuse, not streamed": ([d.LANGFUSE | {"completionStartTime": None}], None, None),
    "span": (otlp(gen_ai__response__time_to_first_chunk=0.5), 0.5, None),
    "span, no number": (otlp(gen_ai__response__time_to_first_chunk="soon"), None, None),
    "span, at its end": (otlp(gen_ai__latency__time_to_first_token=4.5), None, None),
    "span, with its queue": (otlp(**VLLM_SPAN), 1.5, None),
    "span, without its queue": (otlp(**VLLM_SPAN, **INFERENCE), 0.5, None),
    "span, the prefill": (otlp(**VLLM_SPAN, **INFERENCE, gen_ai__latency__time_in_model_prefill=0.25), 0.25, None),
    "span, an event": (otlp([{"name": EVENT, "timeUnixNano": str(START * 10**9 + 500_000_000)}]), 0.5, None),
    "jaeger": ([d.JAEGER | {"spans": [d.JAEGER["spans"][0] | {"logs": [JAEGER_LOG]}]}], 0.5, None),
    "phoenix": ([d.PHOENIX | {"events": [{"name": EVENT, "timestamp": "2026-01-05T10:00:00.750Z"}]}], 0.5, None),
}


def text_of(name):
    content = CASES[name][0]
    return content if isinstance(content, str) else "\n".join(map(json.dumps, content))
