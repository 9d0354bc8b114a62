"""What imported rows say of their conditions, and what their times show."""

import csv
import io
import random

import pytest

from tasktime import Workload
from tests.sources import documents as d
from tests.support.environment import EXAMPLE

T = 1_767_607_200
GPU = ("--gpu-name", "G", "--gpu-vram", 8)
NAMED = {"gpu_name": "G", "gpu_vram": 8, "worker": "w", "model": "m"}


def table(*rows, titles="worker,started_at,duration_seconds"):
    return f"model,completion_tokens,{titles}\n" + "".join(f"m,5,{','.join(map(str, row))}\n" for row in rows)


def in_flight(samples):
    return [sample.conditions.in_flight for sample in sorted(samples, key=lambda sample: sample.started_at or 0)]


def parts(sample):
    return (
        sample.duration_seconds,
        sample.outcome.wait_seconds,
        sample.outcome.load_seconds,
        sample.conditions.cached_tokens,
    )


def test_the_load_is_the_overlap_of_rows_on_each_worker(read):
    draw = random.Random(4)
    rows = [(draw.choice("ab"), T + draw.uniform(0, 100), draw.uniform(0.1, 9)) for _ in range(300)]
    rows.sort(key=lambda row: row[1])
    expected = [sum(w == worker and s < start < s + length for w, s, length in rows) for worker, start, _ in rows]
    draw.shuffle(rows)
    assert in_flight(read(table(*rows))[0]) == expected and max(expected) > 10


def test_the_order_of_a_log_does_not_settle_which_of_two_equal_starts_came_first(read):
    rows = [("w", T + 0.5, 2, 900), ("w", T + 0.5, 9, 100)]
    titles = "worker,started_at,duration_seconds,input_tokens"
    forward, backward = (in_flight(read(table(*ordered, titles=titles))[0]) for ordered in (rows, rows[::-1]))
    assert forward == backward and sorted(forward) == [0, 1]


def test_what_a_row_states_stands(read):
    rows = ("w", T + 0.5, 9, ""), ("w", T + 1.5, 9, 40), ("w", T + 2.5, 9, "")
    samples, _ = read(table(*rows, titles="worker,started_at,duration_seconds,in_flight"))
    assert in_flight(samples) == [0, 40, 2] and samples[1].conditions.mean_in_flight is None


def test_a_change_of_model_is_a_switch_only_on_a_named_worker(read):
    rows = f"model,completion_tokens,started_at,duration_s\na,5,{T}.5,1\nb,5,{T + 2}.5,1\nb,5,{T + 4}.5,1"
    assert [s.conditions.model_switched for s in read(rows, fields=NAMED)[0]] == [None, True, False]
    assert [s.conditions.model_switched for s in read(rows)[0]] == [None] * 3


def test_rows_that_name_no_worker_share_a_server_only_at_one_address(read, tasktime):
    calls = [d.LITELLM | {"id": str(n), "startTime": T + n / 4, "api_base": f"http://box-{n % 2}"} for n in range(4)]
    assert in_flight(read(calls)[0]) == [0, 0, 1, 1]
    assert "name no worker" in tasktime("import", "timings", *GPU).out


@pytest.mark.parametrize("seed", range(3))
def test_whole_seconds_invent_no_overlap_between_requests_that_follow_each_other(read, seed):
    draw, now, responses = random.Random(seed), T, []
    for number in range(300):
        now += (seconds := draw.choice([0.05, 0.3, 0.9, 1.4, 3.0])) + 0.01
        timings = d.LLAMACPP["timings"] | {"prompt_ms": 0, "predicted_ms": seconds * 1000}
        responses.append(d.LLAMACPP | {"id": str(number), "created": int(now), "timings": timings})
    samples, _ = read(responses, fields=NAMED)
    assert {(s.duration_seconds > 1, s.conditions.in_flight) for s in samples} == {(True, 0), (False, None)}


def test_rounding_to_the_millisecond_invents_no_overlap(read):
    """The example's requests were sent one after another."""
    samples, _ = read(EXAMPLE.read_text())
    assert set(in_flight(samples)) == {0}


def test_whole_seconds_still_show_the_overlap_of_long_requests(read):
    responses = [d.VLLM | {"id": str(n), "created": T + at} for n, at in enumerate([0, 0, 0, 2, 60])]
    assert in_flight(read(responses, fields=NAMED)[0]) == [0, 1, 2, 3, 0]


@pytest.mark.parametrize(
    ("title", "time", "expected"),
    [
        ("end_time", "2026-01-05T10:00:30.25Z", [0, 1]),
        ("timestamp", "2026-01-05T10:00:30.25Z", [None, None]),
        ("start_time", "2026-01-05 10:00", [None, None]),
        ("end_time", "1/15/2026 10:00 AM", [None, None]),
        ("note", "", [None, None]),
    ],
)
def test_times_that_are_absent_vague_or_to_the_minute_leave_the_load_unknown(read, title, time, expected):
    assert in_flight(read(table((time, 9), (time, 5), titles=f"{title},duration_s"), fields=NAMED)[0]) == expected


def test_an_export_comes_back_exactly(tasktime):
    rows = [("w", T + n / 3, 2, n % 3 or "") for n in range(9)] + [("", T + 0.1, 1, "")]
    tasktime("import", *GPU, stdin=table(*rows, titles="worker,started_at,duration_seconds,load_seconds").encode())
    tasktime("import", *GPU, stdin=table(("w", T + 1.1, 4)).encode())  # it overlaps, but came apart from the rest
    tasktime("import", *GPU, "--worker", "w", stdin=table((3,), (4,), titles="duration_seconds").encode())
    first = tasktime("export").out
    assert {row["in_flight"] for row in csv.DictReader(io.StringIO(first))} >= {"", "0", "5"}
    assert tasktime("import", "--db", "copy.db", "--json", stdin=first.encode()).json["imported"] == 13
    assert tasktime("export", "--db", "copy.db").out == first


def test_ollama_gives_its_wait_its_load_its_cache_and_its_start(read):
    phases = {"prompt_eval_duration": 2 * 10**8, "eval_duration": 8 * 10**8, "prompt_eval_cached_count": 10}
    busy = d.OLLAMA | phases | {"total_duration": 31 * 10**9, "load_duration": 2 * 10**9}
    (sample, older), _ = read([busy, d.OLLAMA])
    assert (parts(sample), parts(older)) == ((31, 28, 2, 10), (4.5, None, 0, None))
    assert sample.started_at == pytest.approx(T + 0.123457 - 31, abs=1e-5)


def test_ollamas_console_and_its_embeddings_are_read(read):
    noisy = "an answer\x1b[?25h\r\n" + d.OLLAMA_VERBOSE.replace("\n", "\r\n")
    samples, (skipped,) = read(noisy + noisy[noisy.index("load") :] + noisy, fields=NAMED)
    assert [parts(sample) for sample in samples] == [(4.5, 1, 0, 10)] * 2 and skipped.lines == [11]
    embedded = {"model": "e", "embeddings": [[0.5]], "total_duration": 10**8, "prompt_eval_count": 9}
    assert read([embedded])[0][0].workload == Workload.of("embedding", input_tokens=9)


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (d.VLLM, (4.5, 3, None, None)),
        (d.LLAMACPP, (4.5, None, None, 10)),
        (d.LLAMACPP | {"timings": d.LLAMACPP["timings"] | {"cache_n": None}}, (4.5, None, None, 10)),
        (d.LANGFUSE, (4.5, None, None, 10)),
        (d.SGLANG, (4.5, 1.25, None, 10)),
        (d.SGLANG["meta_info"] | {"request_parameters": "{}"}, (4.5, 1.25, None, 10)),
        ({"event": "request.finished", "rid": "a1", "out": d.SGLANG}, (4.5, 1.25, None, 10)),
    ],
)
def test_a_response_gives_the_whole_prompt_and_the_parts_that_it_knows(read, document, expected):
    (sample,), _ = read([document], fields=NAMED)
    assert (parts(sample), sample.workload.input_tokens) == (expected, 17)


def test_a_benchmarks_start_times_are_tied_to_its_date(read):
    results = {"date": "20260105-100000", "model_id": "m", "start_times": [700.25, 701.5, 720.125]}
    results |= {"ttfts": [1, 1, 1], "itls": [[3], [3], [3]], "input_lens": [9] * 3, "output_lens": [2] * 3}
    samples, _ = read([results])
    assert in_flight(samples) == [0, 1, 0] and samples[-1].finished_at == T


def test_a_tables_load_and_wait_count_only_where_they_can_be_parts_of_its_duration(read):
    def found(titles, *cells):
        (sample,), _ = read(table(cells, titles=titles))
        return sample.outcome.load_seconds, sample.outcome.wait_seconds, sample.conditions.model_switched

    assert found("latency_ms,Load (ms),queue_time_ms", 9000, 4000, 500) == (4, 0.5, True)
    assert found("duration_seconds,load_seconds,wait_seconds", 9, 0.25, 1) == (0.25, 1, False)
    assert found("inference_time_s,load_time_s", 9, 4) == (None, None, None)
    assert found("total_time_s,load_time_s,queue_time,loads", 3, 4, 1, 2) == (None, None, None)
    assert found("total_time_s,load_time_s", 3, "cold") == (None, None, None)
