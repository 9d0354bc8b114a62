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
    "usage": {"prompt_tokens": 117, "completion_tokens": 66},
    "timings": {"cache_n": 100, "prompt_n": 17, "prompt_ms": 500, "predicted_n": 66, "predicted_ms": 4000},
}
VLLM = {
    "id": "chatcmpl-2",
    "object": "chat.completion",
    "model": "Qwen/Qwen3-8B",
    "choices": [{}],
    "usage": {"prompt_tokens": 17, "completion_tokens": 66, "completion_tokens_details": {"reasoning_tokens": 60}},
    "metrics": {"time_to_first_token_ms": 500, "generation_time_ms": 4000, "queue_time_ms": 9000},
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
