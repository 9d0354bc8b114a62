"""The probe's design, against a stand-in for an OpenAI-compatible server. The live tier uses a real one."""

import csv
import io
import json
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.environment import free_port

GPU = ["--gpu-name", "G", "--gpu-vram", 8]


@pytest.fixture
def stand_in():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self._reply(200, {"data": [{"id": "Big"}, {"id": "Small"}]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if "ignore_eos" in body:
                self._reply(400, {"error": "unknown field"})
                return
            server.requests.append(body)
            time.sleep(server.delay)
            usage = {
                "prompt_tokens": len(str(body["messages"][0]["content"]).split()),
                "completion_tokens": body["max_tokens"],
            }
            self._reply(200, {"usage": usage})

        def _reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.delay, server.url = [], 0, f"http://127.0.0.1:{server.server_port}/v1"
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


def test_the_budget_cuts_a_slow_request_short(tasktime, stand_in):
    stand_in.delay = 2
    run = tasktime("probe", stand_in.url, "--model", "Big", "--budget-seconds", 0.3, *GPU)
    assert run.status == 2 and "--budget-seconds" in run.err and len(stand_in.requests) == 1


def test_what_is_missing_is_named(tasktime, stand_in):
    assert "--model: required; the server has Big, Small" in tasktime("probe", stand_in.url, *GPU).err
    assert "--gpu-name" in tasktime("probe", stand_in.url).err
    assert "does not answer" in tasktime("probe", f"http://127.0.0.1:{free_port()}", *GPU).err
