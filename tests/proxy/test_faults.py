"""Servers that hang, fail and die, and callers who leave or read slowly."""

import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anthropic
import httpx
import openai
import pytest

from tests.support.environment import eventually
from tests.support.proxy import CHAT
from tests.support.stand_in import chunk, event

pytestmark = pytest.mark.xdist_group("proxy")
OPENING = chunk({"role": "assistant", "content": ""})
BEFORE_ANY_OUTPUT = {
    "pings and no output": "hangs",
    "500": 500,
    "429": 429,
    "503 inside the stream": OPENING + event({"error": {"message": "full", "code": 503}}),
    "an end with no finish_reason": OPENING + b"data: [DONE]\n\n",
    "an abort": OPENING + chunk({}, "abort") + b"data: [DONE]\n\n",
}


@pytest.mark.parametrize("fault", BEFORE_ANY_OUTPUT.values(), ids=BEFORE_ANY_OUTPUT)
def test_a_request_that_goes_wrong_before_any_output_goes_elsewhere_unseen(pair, fault):
    pair.warm().a.fault = fault
    reply = pair.chat(stream=True)
    assert (reply.headers["x-tasktime-worker"], reply.headers["x-tasktime-attempts"]) == (pair.b.address, "2")
    assert reply.content == httpx.post(f"{pair.b.url}/v1/chat/completions", json={"stream": True}).content
    eventually(lambda: not pair.a.open)


def test_a_call_that_is_not_streamed_gets_the_whole_tasks_deadline(pair):
    pair.warm().a.fault = "hangs"
    assert pair.chat().headers["x-tasktime-worker"] == pair.b.address
    assert eventually(lambda: [r["timeouts_by_limit"] for r in pair.records() if r["timeouts"]]) == [{"whole_task": 1}]


@pytest.mark.slow
def test_a_server_that_hangs_on_everything_costs_no_caller_an_error_and_is_soon_left_alone(pair):
    pair.warm().a.fault, pair.b.first_seconds = "hangs", 0.02
    assert all(pair.chat(stream=True).content.endswith(b"[DONE]\n\n") for _ in range(60))
    assert len(pair.a.received) <= 5


@pytest.mark.parametrize("fault", ["stalls", "dies", "ends early"])
def test_a_stream_that_breaks_after_output_ends_with_an_error_that_each_sdk_raises(pair, fault):
    pair.only(pair.a).gap_seconds = 0.001
    proxy, asked = pair.proxy, CHAT | {"model": pair.model, "stream": True}
    for _ in range(12 if fault == "stalls" else 0):
        pair.chat(stream=True)
    eventually(lambda: pair.samples() == len(pair.a.received))
    pair.a.fault, pair.a.gap_seconds = fault, 0.05
    for start, error in [
        (lambda: proxy.openai.chat.completions.create(**asked), openai.APIError),
        (lambda: proxy.openai.responses.create(model=pair.model, input="a", stream=True), openai.APIError),
        (lambda: proxy.anthropic.messages.create(**asked), anthropic.APIStatusError),
    ]:
        events, seen = start(), []
        with pytest.raises(error, match="stalled" if fault == "stalls" else "broke off"):
            seen.extend(events)
        assert len(seen) >= 3


def test_done_never_follows_an_answer_that_has_no_end(pair):
    pair.a.fault = pair.b.fault = chunk({"content": "a"}) + b"data: [DONE]\n\n"
    reply = pair.chat(stream=True)
    assert (b"[DONE]" in reply.content, b'"error"' in reply.content) == (False, True)


def test_a_kept_connection_that_was_closed_is_no_fault_of_the_servers(pair):
    pair.only(pair.a).fault, failed = "drops kept connections", pair.proxy.metric("attempts_total", end="failed")
    assert [pair.chat().status_code for _ in range(8)] == [200] * 8
    assert (len(pair.a.received) > 8, pair.proxy.metric("attempts_total", end="failed")) == (True, failed)


def test_a_caller_who_leaves_ends_the_request_and_teaches_nothing(pair):
    server = pair.only(pair.a)
    server.tokens, server.gap_seconds = 100_000, 0.01
    with pair.proxy.http.stream("POST", "/v1/chat/completions", json=CHAT | {"model": pair.model, "stream": True}):
        assert server.open == 1
    eventually(lambda: not server.open)
    with pytest.raises(httpx.ReadTimeout):
        pair.proxy.http.post("/v1/chat/completions", json=CHAT | {"model": pair.model}, timeout=0.3)
    eventually(lambda: not server.open and not pair.proxy.metric("in_flight"))
    assert not pair.records()


@contextmanager
def unread_stream(pair):
    """Gives the reply as a file, of which nothing has been read."""
    body = json.dumps(CHAT | {"model": pair.model, "stream": True}).encode()
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
    with socket.create_connection(("127.0.0.1", pair.proxy.port)) as caller, caller.makefile("rb") as reply:
        caller.sendall(head % len(body) + body)
        yield reply


def test_a_slow_reader_holds_back_the_server_and_is_not_taken_for_a_stall(pair):
    server = pair.taught(gap_seconds=0.005)
    server.tokens, server.word, server.sent_tokens = 3000, "x" * 20_000, 0
    with unread_stream(pair) as reply:
        counts = []  # until nothing has moved for twice the limit on a silence
        eventually(lambda: counts.append(server.sent_tokens) or (counts[-1] and counts.count(counts[-1]) > 100))
        assert server.sent_tokens < 1500
        assert b"[DONE]" in reply.read()[-200:]
    assert [(record["samples"], record["timeouts"]) for record in pair.records()] == [(50, 0)]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "last"), [(None, b"[DONE]"), ("stalls", b"stalled: its last output came")])
def test_a_readers_pause_does_not_count_against_the_servers_pace(pair, fault, last):
    server = pair.taught(gap_seconds=0.005)
    server.tokens, server.word, server.gap_seconds = 200, "x" * 100_000, 0.03
    server.fault, server.fault_after = fault, 190
    with unread_stream(pair) as reply:
        time.sleep(15)
        assert last in (end := reply.read()[-400:])
    if fault:  # nor does it put off the end of a real stall
        assert float(re.search(rb"came (\S+) s ago", end)[1]) < 8


@pytest.mark.parametrize(("outputs_in_a_write", "last"), [(100, b"[DONE]"), (1, b"slowed to a trickle")])
def test_outputs_that_arrive_together_each_count_towards_the_pace(pair, outputs_in_a_write, last):
    server = pair.taught(gap_seconds=0.002)
    server.tokens, server.gap_seconds, server.outputs_in_a_write = 10, 0.3, outputs_in_a_write
    assert last in pair.chat(stream=True).content[-400:]


def test_a_stream_that_falls_a_little_behind_and_then_stops_has_stalled(pair):
    server = pair.taught(gap_seconds=0.002)
    server.fault, server.fault_after, server.gap_seconds = "stalls", 3, 0.15
    assert b"stalled" in pair.chat(stream=True).content[-400:]


def test_a_stream_that_waits_behind_a_long_call_that_is_not_streamed_is_spared(pair):
    server = pair.only(pair.a)
    server.gap_seconds = 0.002
    for tokens in range(5, 65, 5):
        server.tokens = tokens
        pair.chat(stream=True)
    eventually(lambda: pair.samples() == 12)
    server.tokens, server.first_seconds = 5, 2.0
    with ThreadPoolExecutor() as callers:
        callers.submit(pair.chat, max_tokens=None, messages=[{"role": "user", "content": "x " * 500_000}])
        eventually(lambda: server.open)
        assert pair.chat(stream=True).content.endswith(b"[DONE]\n\n")


def test_an_overloaded_fleet_is_given_little_more_to_do_and_its_own_answer_is_passed_on(stand_in, start_proxy):
    servers = [stand_in() for _ in range(4)]
    for server in servers:
        server.fault = 503
    proxy = start_proxy(*[server.url for server in servers])
    replies = [proxy.chat() for _ in range(200)]
    assert {(reply.status_code, reply.headers["retry-after"]) for reply in replies} == {(503, "7")}
    assert max(int(reply.headers["x-tasktime-attempts"]) for reply in replies) == 3
    assert sum(len(server.received) for server in servers) <= 200 * 1.2 + 20
    assert proxy.metric("retries_denied_total") > 100


@pytest.mark.slow
def test_a_server_that_is_killed_costs_no_error_and_gets_its_share_back(stand_in, start_proxy):
    fast, slow = stand_in(), stand_in(first_seconds=0.1)
    proxy = start_proxy(slow.url, fast.url)

    def uses_the_fast_one():
        return [proxy.chat(stream=True).headers["x-tasktime-worker"] for _ in range(5)] == [fast.address] * 5

    eventually(uses_the_fast_one)
    fast.stop()
    assert [proxy.chat().status_code for _ in range(10)] == [200] * 10
    eventually(lambda: "cannot be reached" in proxy.http.get("/servers").text)
    slow.stop()
    assert proxy.chat().status_code == 502
    eventually(lambda: proxy.http.get("/readyz").status_code == 503)
    fast.start(), slow.start()
    eventually(lambda: proxy.metric("server_up") == 2)
    eventually(uses_the_fast_one)


def test_a_proxy_that_only_watches_reports_what_it_would_have_ended(stand_in, start_proxy):
    server = stand_in()
    proxy = start_proxy(server.url, "--watch", "--min-silence-seconds", "0.5")
    for _ in range(12):
        proxy.chat(stream=True)
    eventually(lambda: proxy.learned() == 12)
    server.first_seconds = 2.5
    assert proxy.chat(stream=True).content.endswith(b"[DONE]\n\n")
    assert (proxy.metric("overdue_total"), proxy.metric("attempts_total", end="timed_out")) == (1, 0)
    assert "Would have ended a request for m" in proxy.log.read_text()
    assert "1 would have been ended" in proxy.http.get("/servers").text


@pytest.mark.slow
def test_a_request_can_move_to_a_server_that_got_its_model_after_it_arrived(stand_in, start_proxy):
    frozen, late = stand_in(), stand_in(["other"])
    proxy, frozen.fault = start_proxy(frozen.url, late.url), "frozen"
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(proxy.chat)
        eventually(lambda: frozen.received)
        late.models = frozen.models
        assert asking.result().headers["x-tasktime-worker"] == late.address
    assert asking.result().is_success


@pytest.mark.slow
def test_requests_leave_a_frozen_server_before_any_limit_is_learned(stand_in, start_proxy):
    frozen, other = stand_in(), stand_in()
    proxy, frozen.fault = start_proxy(frozen.url, other.url), "frozen"
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda stream: proxy.chat(stream=stream), [True, False] * 2))
    assert frozen.received and [reply.headers["x-tasktime-worker"] for reply in replies] == [other.address] * 4
    assert all(reply.is_success for reply in replies)
    eventually(lambda: "got no answer" in proxy.http.get("/servers").text)  # it did accept the connections
