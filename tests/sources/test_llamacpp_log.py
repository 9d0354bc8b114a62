"""llama.cpp's log under each kind of prefix."""

import time
from datetime import UTC, datetime

import pytest

T = 1_767_607_200
NAMED = {"gpu_name": "G", "gpu_vram": 8, "worker": "w"}


def uptime(at):
    return f"{int(at // 60)}.{int(at % 60):02}.{round(at % 1 * 1000):03}.000 I "


def dated(pattern):
    return lambda at: datetime.fromtimestamp(T + at, UTC).strftime(pattern)


PREFIXES = {
    "uptime": uptime,
    "coloured": lambda at: f"\x1b[34m{uptime(at)}\x1b[0m",
    "docker": dated("llama-1  | %Y-%m-%dT%H:%M:%S.%f000Z "),
    "journal": dated("%b %d %H:%M:%S oak llama-server[77]: "),
    "journal and uptime": lambda at: dated("%Y-%m-%dT%H:%M:%S+0000 oak llama-server[77]: ")(at) + uptime(at),
}


def load(at, seconds, model="smol"):
    return [(at, f"srv    load_model: loading model '/m/{model}.gguf'"), (at + seconds, "srv  main: model loaded")]


def request(slot, task, start, seconds, prompt=100, evaluated=100, truncated=0):
    timings = (
        f"slot print_timing: id  {slot} | task {task} | \n"
        f"prompt eval time = 1.00 ms / {evaluated} tokens\n eval time = 1.00 ms / 20 tokens\n"
        f"total time = {seconds * 1000:.2f} ms / {evaluated + 20} tokens"
    )
    release = f"slot release: id  {slot} | task {task} | stop processing: n_tokens = {prompt + 19}, "
    return [(start + seconds, timings), (start + seconds, f"{release}truncated = {truncated}")]


def log(prefix, *events):
    return "".join(f"{prefix(at)}{text}\n" for at, text in sorted(events, key=lambda event: event[0]))


@pytest.mark.parametrize("prefix", PREFIXES.values(), ids=PREFIXES)
def test_the_prefixes_show_which_slots_overlapped(read, prefix):
    burst = *request(0, 1, 50.25, 20), *request(1, 2, 53.5, 6, evaluated=8), *request(2, 3, 56.75, 9)
    samples, _ = read(log(prefix, *load(0.125, 3), *burst, *request(0, 4, 90.5, 4)), fields=NAMED)
    found = [(s.duration_seconds, s.conditions.in_flight, s.conditions.cached_tokens) for s in samples]
    assert found == [(6, 1, 92), (9, 2, 0), (20, 0, 0), (4, 0, 0)]
    assert {sample.workload.input_tokens for sample in samples} == {100}


def test_a_log_of_uptimes_ends_now_and_its_restarts_follow_each_other(read):
    one_run = log(uptime, *load(0.125, 3), *request(0, 1, 50.25, 20))
    before, (samples, _) = time.time(), read(one_run * 2, fields=NAMED)
    assert [sample.conditions.in_flight for sample in samples] == [0, 0]
    assert before - 0.001 <= samples[-1].finished_at <= time.time()


def test_a_load_belongs_to_the_request_that_started_as_it_ended(read):
    samples, _ = read(log(uptime, *load(0.125, 3), *request(0, 1, 3.25, 2), *request(0, 2, 9.5, 2)))
    found = [(s.duration_seconds, s.outcome.load_seconds, s.conditions.model_switched) for s in samples]
    assert found == [(5, 3, True), (2, None, False)]


def test_a_context_that_was_cut_does_not_show_the_prompts_length(read):
    (sample,), _ = read(log(uptime, *load(0, 1), *request(0, 1, 9, 2, evaluated=8, truncated=1)))
    assert (sample.workload.input_tokens, sample.conditions.cached_tokens) == (8, None)


def test_two_servers_in_one_journal_keep_their_models(read):
    def by(process, events):
        return "".join(f"oak llama-server[{process}]: {line}\n" for _, text in events for line in text.splitlines())

    text = by(1, load(0, 1, "a")) + by(2, load(0, 1, "b")) + by(1, request(0, 1, 9, 2)) + by(2, request(0, 1, 9, 3))
    assert [(s.model.name, s.duration_seconds) for s in read(text)[0]] == [("a.gguf", 2), ("b.gguf", 3)]
