"""The probe, the reader and the example fleet against a real Ollama."""

import csv
import io
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.environment import ROOT

pytestmark = [pytest.mark.live, pytest.mark.slow, pytest.mark.xdist_group("ollama")]
MODELS = ["smollm2-135m", "smollm2-360m"]
GPU = ["--gpu-name", "CPU", "--gpu-vram", 24]


def test_the_probe_learns_both_models_and_their_loads(tasktime, ollama):
    small, large = tasktime(
        "probe", ollama, "--model", MODELS[0], "--model", MODELS[1], "--budget-seconds", 40, "--json", *GPU
    ).json
    for record in (small, large):
        assert record["samples"] >= 4 and {"input", "output"} <= set(record["terms_seen"])
    assert "model_switch" in large["terms_seen"] and small["held_out_error"] > 0


def test_the_probe_speaks_the_openai_protocol_too(tasktime, ollama):
    run = tasktime("probe", f"{ollama}/v1", "--model", MODELS[0], "--budget-seconds", 12, *GPU)
    assert run.status == 0 and "output tokens/s" in run.out


def test_a_real_stream_imports_with_its_own_numbers(tasktime, ollama):
    body = {"model": MODELS[0], "prompt": "1 2 3 4 5 6", "raw": True, "options": {"num_predict": 5}}
    stream = httpx.post(f"{ollama}/api/generate", json=body, timeout=120).content
    assert tasktime("import", "--json", *GPU, stdin=stream).json["imported"] == 1
    assert f",{int(re.search(rb'total_duration.:([0-9]+)', stream)[1]) / 1e9}," in tasktime("export").out


def test_parallel_requests_import_with_their_overlap_and_their_waiting(tasktime, ollama):
    def generate(tokens):
        body = {"model": MODELS[0], "prompt": "1 2 3 4 5 6", "raw": True, "stream": False}
        return httpx.post(f"{ollama}/api/generate", json=body | {"options": {"num_predict": tokens}}, timeout=120).text

    responses = [generate(2)]
    with ThreadPoolExecutor(3) as pool:
        responses += pool.map(generate, [40] * 3)
    assert tasktime("import", "--json", *GPU, stdin="\n".join(responses).encode()).json["imported"] == 4
    rows = sorted(csv.DictReader(io.StringIO(tasktime("export").out)), key=lambda row: row["started_at"])
    assert [row["in_flight"] for row in rows] == ["0", "0", "1", "2"]
    assert max(float(row["wait_seconds"]) / float(row["duration_seconds"]) for row in rows) > 0.25  # it has one slot


def test_the_example_fleet_converges_pays_for_a_switch_and_expires_a_stopped_workers_task(ollama):
    command = [sys.executable, ROOT / "examples" / "fleet.py", ollama, *MODELS, "--rounds", "4"]
    out = subprocess.run(command, capture_output=True, text=True, check=True, timeout=400).stdout
    errors = [int(percent) for percent in re.findall(r"off by (\d+)%", out)]
    loaded, switched = map(float, re.search(r"([\d.]+) s loaded, ([\d.]+) s after", out).groups())
    assert errors[-1] < errors[0] and loaded < switched and "aborted (execution_timeout)" in out, out
