"""The probe's design, against a stand-in for an OpenAI-compatible server. The live tier uses a real one."""

import csv
import io
import json
import statistics
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate, takewhile

import pytest

from tests.support.environment import eventually, free_port

GPU = ["--gpu-name", "G", "--gpu-vram", 8]


@pytest.fixture
def stand_in():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self._is_overruled():
                return
            context = server.context if server.lists_context else None
            self._reply(200, {"data": [{"id": name, "max_model_len": context} for name in ("Big", "Small")]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self._is_overruled():
                return
            words = str(body["messages"][0]["content"]).split()
            if "ignore_eos" in body and server.strict:
                self._reply(400, {"error": "unknown field"})
                return
            if len(words) + body["max_tokens"] > server.context:
                server.refusals += 1
                self._reply(400, {"error": "too long"})
                return
            server.requests.append(body)
            server.on_request()
            server.repeated.append(len(list(takewhile(bool, map(str.__eq__, words, server.last_words)))))
            server.last_words = words
            time.sleep(server.delay)
            usage = {"prompt_tokens": len(words), "completion_tokens": body["max_tokens"]}
            if server.reports_cache:
                usage["prompt_tokens_details"] = {"cached_tokens": server.repeated[-1]}
            self._reply(200, {"usage": usage} | server.timings)

        def _is_overruled(self):
            """As LM Studio does, it answers a path that it does not know with 200."""
            unknown = None if self.path.startswith("/v1/") else {"error": "Unexpected endpoint or method."}
            if answer := server.answers.get(self.path, unknown):
                self._reply(200, answer)
            return bool(answer)

        def _reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.delay, server.url = [], 0, f"http://127.0.0.1:{server.server_port}/v1"
        server.context, server.lists_context, server.strict, server.reports_cache = 10**6, False, True, False
        server.refusals, server.last_words, server.repeated, server.on_request = 0, [], [], lambda: None
        server.timings, server.answers = {}, {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_lengths_vary_independently_no_prefix_repeats_and_switches_and_images_are_timed(tasktime, stand_in):
    found = tasktime("probe", stand_in.url, "--model", "Big", "--model", "Small", "--images", "--json", *GPU).json
    assert [(r["model"], len(r["terms_seen"]), r["held_out_requests"] > 5) for r in found] == [
        ("big", 6, True),
        ("small", 6, True),
    ]
    rows = list(csv.DictReader(io.StringIO(tasktime("export").out)))[20:]
    assert (
        abs(statistics.correlation(*([int(r[name]) for r in rows] for name in ("input_tokens", "completion_tokens"))))
        < 0.3
    )
    contents = [request["messages"][0]["content"] for request in stand_in.requests]
    assert len({(c if isinstance(c, str) else c[0]["text"])[:10] for c in contents}) == len(contents) == 96
    assert {request["model"] for request in stand_in.requests} == {"Big", "Small"}


@pytest.mark.parametrize("timings", [{"timings": {"predicted_ms": 2}}, {"metrics": {"generation_time_ms": 2}}, {}])
def test_the_first_token_is_known_where_the_server_times_its_decoding(tasktime, stand_in, timings):
    stand_in.timings, stand_in.delay = timings, 0.003
    tasktime("probe", stand_in.url, "--model", "Big", *GPU)
    rows = list(csv.DictReader(io.StringIO(tasktime("export").out)))
    timed = [row for row in rows if row["first_token_seconds"]]
    decoding = [float(row["duration_seconds"]) - float(row["first_token_seconds"]) for row in timed]
    assert rows and decoding == pytest.approx([0.002] * len(rows) if timings else [], abs=1e-5)


def test_a_speed_is_shown_although_the_answers_are_all_of_one_length(tasktime, stand_in):
    stand_in.answers = {"/v1/chat/completions": {"usage": {"prompt_tokens": 10, "completion_tokens": 5}}}
    assert "tokens/s overall" in tasktime("probe", stand_in.url, "--model", "Big", *GPU).out


def test_the_budget_cuts_a_slow_request_short(tasktime, stand_in):
    stand_in.delay = 2
    run = tasktime("probe", stand_in.url, "--model", "Big", "--budget-seconds", 0.3, *GPU)
    assert run.status == 2 and "--budget-seconds" in run.err and len(stand_in.requests) == 1


def test_what_is_missing_is_named(tasktime, stand_in):
    assert "--model: required; the server has Big, Small" in tasktime("probe", stand_in.url, *GPU).err
    assert "--gpu-name" in tasktime("probe", stand_in.url).err
    assert "does not answer" in tasktime("probe", f"http://127.0.0.1:{free_port()}", *GPU).err


def exported(tasktime):
    return list(csv.DictReader(io.StringIO(tasktime("export").out)))


@pytest.mark.parametrize("listed", [True, False], ids=["stated by the server", "found by its refusals"])
def test_the_probe_keeps_within_the_context_length(tasktime, stand_in, listed):
    stand_in.context, stand_in.lists_context, stand_in.strict = 600, listed, False
    run = tasktime("probe", stand_in.url, "--model", "Big", *GPU)
    assert "Stored 47 samples" in run.out and "stopped early" not in run.err
    assert (stand_in.refusals == 0) if listed else (1 <= stand_in.refusals <= 6)
    assert all(request["ignore_eos"] for request in stand_in.requests)
    assert max(int(row["input_tokens"]) for row in exported(tasktime)) > 100


def test_a_refusal_that_shorter_requests_do_not_cure_is_shown(tasktime, stand_in):
    stand_in.context = 0
    run = tasktime("probe", stand_in.url, "--model", "Big", *GPU)
    assert run.status == 2 and "answered 400" in run.err and "too long" in run.err


def test_bursts_double_up_to_the_limit_and_are_stored_with_their_load(tasktime, stand_in):
    def hold_bursts_until_whole():
        whole = next(end for end in accumulate([1] * 48 + [1, 2, 4, 6] * 3) if end >= len(stand_in.requests))
        eventually(lambda: len(stand_in.requests) >= whole)

    stand_in.on_request = hold_bursts_until_whole
    assert tasktime("probe", stand_in.url, "--model", "Big", "--parallel", 6, *GPU).status == 0
    loads = Counter(int(row["in_flight"]) for row in exported(tasktime))
    assert loads == {0: 47 + 3 * 4, 1: 3 * 3, 2: 3 * 2, 3: 3 * 2, 4: 3, 5: 3}
    assert "--parallel: must be from 1 to 256" in tasktime("probe", stand_in.url, "--parallel", 0, *GPU).err


@pytest.mark.parametrize("reports_cache", [True, False])
def test_every_other_prompt_repeats_a_prefix_and_is_stored_as_cached(tasktime, stand_in, reports_cache):
    stand_in.reports_cache = reports_cache
    assert tasktime("probe", stand_in.url, "--model", "Big", "--repeat-prefix", *GPU).status == 0
    cached = [int(row["cached_tokens"]) for row in exported(tasktime)]
    assert cached == stand_in.repeated[1:] and all(cached[::2]) and not any(cached[1::2])


def test_a_server_that_answers_every_path_with_200_is_not_taken_for_ollama(tasktime, stand_in):
    assert tasktime("probe", stand_in.url.removesuffix("/v1"), "--model", "Big", *GPU).status == 0
    assert len(stand_in.requests) == 48 and all(int(row["completion_tokens"]) for row in exported(tasktime))


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ({"/api/version": {"version": "1"}}, "Unexpected endpoint"),
        ({"/api/version": {"version": "1"}, "/api/chat": {"done": True}}, "counts no tokens"),
        ({"/v1/chat/completions": {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}}, "counts no tokens"),
    ],
)
def test_an_answer_of_nothing_is_an_error_and_is_not_stored(tasktime, stand_in, answers, cause):
    stand_in.answers = answers
    run = tasktime("probe", stand_in.url.removesuffix("/v1"), "--model", "Big", *GPU)
    assert run.status == 2 and cause in run.err and not exported(tasktime)


@pytest.mark.parametrize(("answers", "name"), [({}, "m:latest"), ({"/api/version": {"version": "1"}}, "m")])
def test_only_ollamas_models_lose_the_tag_latest(tasktime, stand_in, answers, name):
    stand_in.answers = answers | {"/v1/models": {"data": [{"id": "m:latest"}]}}
    tasktime("probe", stand_in.url, *GPU)
    assert {request["model"] for request in stand_in.requests} == {name}


def test_an_empty_ollama_is_said_to_have_no_models(tasktime, stand_in):
    stand_in.answers = {"/v1/models": {"object": "list", "data": None}}
    assert "the server has no models" in tasktime("probe", stand_in.url, *GPU).err
