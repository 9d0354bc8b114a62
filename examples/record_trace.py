"""Time real requests against an Ollama server and write them in tasktime's columns.

    python examples/record_trace.py http://127.0.0.1:11434 MODEL_A MODEL_B > trace.csv

Start Ollama with OLLAMA_MAX_LOADED_MODELS=1, so that a change of model is a real load.
"""

import argparse
import csv
import random
import sys
import time
from datetime import UTC, datetime

import httpx

WORDS = "river stone harbour lantern meadow winter engine garden letter market bridge forest".split()
COLUMNS = (
    "task_type gpu_name gpu_vram model status duration_seconds input_tokens "
    "completion_tokens max_new_tokens model_switched finished_at"
).split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--gpu-name", default="CPU")
    parser.add_argument("--gpu-vram", type=int, default=24)
    args = parser.parse_args()

    rng = random.Random(1)
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(COLUMNS)
    loaded = None
    for number in range(args.requests):
        model = loaded if loaded and rng.random() > 0.3 else rng.choice(args.models)
        words = " ".join(rng.choices(WORDS, k=round(2 ** rng.uniform(2, 8))))
        budget = rng.choice([4, 8, 16, 24, 32, 48, 64, 96])
        body = {
            "model": model,
            # The number comes first so that no two prompts share a cached prefix.
            "prompt": f"{number}. Notes: {words}.\nA long story from these notes: Once upon a time",
            "raw": True,
            "stream": False,
            "options": {"num_predict": budget, "seed": number, "num_thread": 1},
        }
        started = time.perf_counter()
        reply = httpx.post(f"{args.url}/api/generate", json=body, timeout=300).raise_for_status().json()
        seconds = round(time.perf_counter() - started, 4)
        tokens = reply["prompt_eval_count"], reply.get("eval_count", 0)
        finished = datetime.now(UTC).isoformat(timespec="milliseconds")
        row = ["llm", args.gpu_name, args.gpu_vram, model, "success", seconds, *tokens]
        out.writerow([*row, budget, int(model != loaded), finished])
        sys.stdout.flush()
        loaded = model


if __name__ == "__main__":
    main()
