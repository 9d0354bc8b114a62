"""Each reader keeps the time to the first token and the longest gap, and its rows keep their ids.

`released/stream_ids.json` holds a digest of the ids that 1.1.0 gave each input's rows, under `FIELDS`. Never edit one.
"""

import csv
import hashlib
import json
from pathlib import Path

import pytest

from tests.sources.streams import CASES, TABLE, text_of
from tests.support.environment import shared

RELEASED = json.loads((Path(__file__).parents[1] / "released" / "stream_ids.json").read_text())
FIELDS = {"gpu_name": "G", "gpu_vram": 24, "model": "m"}


def ids_of(samples):
    return hashlib.sha256(" ".join(sorted(sample.sample_id for sample in samples)).encode()).hexdigest()[:16]


def times(sample):
    return sample.outcome.first_token_seconds, sample.outcome.longest_gap_seconds


@pytest.mark.parametrize("name", CASES)
def test_a_format_gives_the_times_that_it_has_under_the_released_id(read, name):
    (sample,), _ = read(text_of(name), fields=FIELDS, strict=True)
    assert times(sample) == CASES[name][1:]
    assert ids_of([sample]) == RELEASED[name]


@pytest.mark.parametrize("name", [name for name in RELEASED if name.startswith("streams/")])
def test_a_public_trace_imports_with_both_times_under_the_released_ids(read, name):
    samples, _ = read(shared(name).read_bytes(), fields=FIELDS, strict=True)
    rows = [row for row in csv.DictReader(shared(name).read_text().splitlines()) if row["status"] != "failed"]
    for index, column in enumerate(("first_token_seconds", "longest_gap_seconds")):
        found = sorted(times(sample)[index] for sample in samples if times(sample)[index] is not None)
        assert found == sorted(float(row[column]) for row in rows if row[column])
    assert ids_of(samples) == RELEASED[name]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("formats/llmperf.json", (0.416828, None)),
        ("formats/load_test_requests.csv", (0.208, 0.025)),
        ("formats/llamacpp_responses.jsonl", (0.828684, None)),
        ("formats/ollama_stream.jsonl", (1.966432, pytest.approx(0.04, abs=0.01))),
    ],
)
def test_a_real_file_gives_every_first_token_under_the_released_ids(read, name, expected):
    samples, _ = read(shared(name).read_bytes(), fields=FIELDS)
    assert expected in map(times, samples)
    assert all(sample.outcome.first_token_seconds for sample in samples)
    assert ids_of(samples) == RELEASED[name]


def test_a_column_with_no_unit_is_read_once_the_flag_that_the_summary_names_is_given(tasktime, read):
    table = TABLE.format("ttft", "500")
    run = tasktime("import", "-", "--gpu-name", "G", "--gpu-vram", 8, stdin=table.encode())
    assert "--column 'first_token_ms=ttft'" in (summary := " ".join((run.out + run.err).split()))
    assert "'ttft' as first_token_seconds" not in summary
    (before,), (after,) = read(table)[0], read(table, columns=["first_token_ms=ttft"])[0]
    assert (times(after), after.sample_id) == ((0.5, None), before.sample_id)


def test_a_log_that_a_spreadsheet_saved_keeps_its_first_token(read):
    (sample,), _ = read(text_of("litellm table").replace("2026-01-05", "05.01.2026"))
    assert times(sample) == (0.5, None)


def test_a_row_of_endless_times_costs_no_other_row(read):
    (sample,), (skipped,) = read(TABLE.format("ttft_s", "0.5") + "\nm,3,1e999,1e999")
    assert times(sample) == (0.5, None) and skipped.reason.startswith("duration_seconds")


def test_a_table_says_which_limit_a_timeout_passed(read):
    (sample,), _ = read(TABLE.format("status,limit_passed", "timeout,stall"))
    assert sample.outcome.limit_passed == "stall"
