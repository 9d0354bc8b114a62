"""One small, true-to-format example of each JSON source."""

OLLAMA = {
    "model": "qwen3:8b",
    "created_at": "2026-01-05T10:00:00.123456789Z",
    "done": True,
    "done_reason": "stop",
    "total_duration": 4_500_000_000,
    "load_duration": 110_000_000,
    "prompt_eval_count": 17,
    "eval_count": 66,
}
LLAMACPP = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "model": "smol",
    "choices": [{"finish_reason": "stop"}],
    "usage": {"prompt_tokens": 17, "completion_tokens": 66},
    "timings": {"cache_n": 10, "prompt_n": 7, "prompt_ms": 500, "predicted_n": 66, "predicted_ms": 4000},
}
VLLM = {
    "id": "chatcmpl-2",
    "object": "chat.completion",
    "model": "Qwen/Qwen3-8B",
    "choices": [{}],
    "usage": {"prompt_tokens": 17, "completion_tokens": 66, "completion_tokens_details": {"reasoning_tokens": 60}},
    "metrics": {"time_to_first_token_ms": 500, "generation_time_ms": 1000, "queue_time_ms": 3000},
}
VLLM_BENCHMARK = {
    "model_id": "m",
    "ttfts": [0.5, 0],
    "itls": [[1.5, 2.5], []],
    "input_lens": [17, 9],
    "output_lens": [66, 0],
    "errors": ["", "boom"],
}
LITELLM = {
    "id": "call-1",
    "call_type": "acompletion",
    "status": "success",
    "model": "qwen3:8b",
    "api_base": "http://box:11434/api/chat",
    "startTime": 1_767_607_200.0,
    "endTime": 1_767_607_204.5,
    "response_time": 0.2,
    "prompt_tokens": 17,
    "completion_tokens": 6,
    "metadata": {"usage_object": {"completion_tokens_details": {"reasoning_tokens": 60}}},
    "messages": [{"role": "user", "content": "a secret prompt"}],
}


def span(name, parent=None, seconds=4.5, **attributes):
    values = [
        {
            "key": key.replace("__", "."),
            "value": {"intValue": str(v)}
            if type(v) is int
            else {"doubleValue" if type(v) is float else "stringValue": v},
        }
        for key, v in attributes.items()
    ]
    ids = {"traceId": "ab" * 16, "spanId": f"{name:016x}", "parentSpanId": f"{parent:016x}" if parent else ""}
    began = 1_767_607_200 * 10**9
    return ids | {
        "startTimeUnixNano": str(began),
        "endTimeUnixNano": str(began + int(seconds * 1e9)),
        "attributes": values,
    }


def export(*spans):
    return {"resourceSpans": [{"resource": {"attributes": []}, "scopeSpans": [{"spans": list(spans)}]}]}


USAGE = {"gen_ai__request__model": "m", "gen_ai__usage__input_tokens": 17, "gen_ai__usage__output_tokens": 66}
OTLP = export(span(1, **USAGE))

JAEGER = {
    "traceID": "ab" * 16,
    "spans": [
        {
            "traceID": "ab" * 16,
            "spanID": "1",
            "startTime": 1_767_607_200_000_000,
            "duration": 4_500_000,
            "tags": [{"key": key.replace("__", "."), "value": value} for key, value in USAGE.items()],
            "processID": "p1",
        }
    ],
    "processes": {"p1": {"serviceName": "shop", "tags": []}},
}
PHOENIX = {
    "context": {"trace_id": "ab" * 16, "span_id": "cd" * 8},
    "span_kind": "LLM",
    "parent_id": None,
    "start_time": "2026-01-05T10:00:00.250+00:00",
    "end_time": "2026-01-05T10:00:04.750+00:00",
    "status_code": "OK",
    "attributes": {
        "llm": {
            "model_name": "m",
            "token_count": {"prompt": 17, "completion": 66, "prompt_details": {"cache_read": 10}},
        }
    },
}
LANGFUSE = {
    "id": "o1",
    "trace_id": "t1",
    "type": "GENERATION",
    "start_time": "2026-01-05 10:00:00.250000",
    "end_time": "2026-01-05 10:00:04.750000",
    "level": "DEFAULT",
    "provided_model_name": "m",
    "model_parameters": '{"max_tokens": 99}',
    "usage_details": {"input": 7, "input_cached_tokens": 10, "output": 6, "output_reasoning_tokens": 60, "total": 83},
}
SGLANG = {
    "text": "an answer",
    "model": "m",
    "meta_info": {
        "id": "a1",
        "finish_reason": {"type": "length", "length": 66},
        "prompt_tokens": 17,
        "completion_tokens": 66,
        "cached_tokens": 10,
        "e2e_latency": 4.5,
        "queue_time": 1.25,
        "request_received_ts": 1_767_607_200.25,
        "request_finished_ts": 1_767_607_204.75,
    },
}

GRAPH = {
    "3": {"class_type": "KSampler", "inputs": {"steps": 20, "model": ["9", 0], "latent_image": ["5", 0]}},
    "4": {"class_type": "CheckpointLoaderSimple", "inputs": {"ckpt_name": "SDXL.safetensors"}},
    "5": {"class_type": "EmptyLatentImage", "inputs": {"width": ["6", 0], "height": 768, "batch_size": 2}},
    "6": {"class_type": "PrimitiveInt", "inputs": {"value": 1024}},
    "7": {"class_type": "EmptyLatentImage", "inputs": {"width": 64, "height": 64, "batch_size": 1}},
    "9": {"class_type": "LoraLoader", "inputs": {"lora_name": "style", "model": ["4", 0]}},
}


def history(graph=GRAPH, cached=(), name="run-1"):
    messages = [
        ["execution_start", {"timestamp": 1_767_607_200_000}],
        ["execution_cached", {"nodes": list(cached), "timestamp": 1_767_607_200_010}],
        ["execution_success", {"timestamp": 1_767_607_204_500}],
    ]
    return {name: {"prompt": [0, name, graph, {}, ["3"]], "status": {"status_str": "success", "messages": messages}}}


LLAMACPP_LOG = """\
srv    load_model: loading model '/models/Smol-Q8.gguf'
llama_model_loader: loaded meta data with 33 key-value pairs and 272 tensors from /models/draft.gguf (version GGUF V3)
slot print_timing: id  0 | task 0 |
prompt eval time =     500.00 ms /    17 tokens (   29.41 ms per token,    34.00 tokens per second)
       eval time =    4000.00 ms /    66 tokens (   60.61 ms per token,    16.50 tokens per second)
      total time =    4500.00 ms /    83 tokens
"""

OLLAMA_VERBOSE = """\
total duration:       4.5s
load duration:        110µs
prompt eval count:    17 token(s)
prompt eval cached:   10 token(s)
prompt eval duration: 500ms
prompt eval rate:     14.00 tokens/s
eval count:           66 token(s)
eval duration:        2.99989s
eval rate:            22.00 tokens/s
"""
