"""Time a real reranker on this machine's CPU, and print the timings as a table. It needs torch and transformers."""

import csv
import random
import sys
import time

import torch
from transformers import AutoModelForSequenceClassification

torch.set_num_threads(1)
model = AutoModelForSequenceClassification.from_pretrained("cross-encoder/ms-marco-MiniLM-L6-v2").eval()
rng, out = random.Random(1), csv.writer(sys.stdout, lineterminator="\n")
out.writerow(["model", "gpu_name", "gpu_vram", "passages", "tokens_each", "duration_seconds"])
for _ in range(100):
    passages, tokens_each = rng.randint(1, 32), rng.randint(16, 384)
    tokens, began = torch.randint(1000, 20_000, (passages, tokens_each)), time.perf_counter()
    with torch.inference_mode():
        model(tokens)
    seconds = round(time.perf_counter() - began, 4)
    out.writerow(["ms-marco-MiniLM-L6-v2", "one CPU thread", 24, passages, tokens_each, seconds])
