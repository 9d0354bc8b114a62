"""A gateway in front of the real service. A test can make it slow, or make it turn calls away."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx

from tests.support.environment import eventually


class Seen(NamedTuple):
    path: str
    body: object
    at: float


class Gateway(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, service_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.service = httpx.Client(base_url=service_url, timeout=60)
        self.seen, self._stored = [], []
        self.delay_seconds = 0
        self.is_away = False
        self.retry_afters = []
        """Each is sent, with a 429, in answer to one call."""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def bodies(self, path):
        return [seen.body for seen in self.seen if seen.path == path]

    def samples(self, count, **fields):
        """The samples with these fields that the service accepted, once there are `count`. More is a failure."""

        def matching():
            return [sample for sample in self._stored if fields.items() <= sample.items()]

        eventually(lambda: len(matching()) >= count)
        assert len(matching()) == count, matching()
        return matching()

    def forward(self, method, path, content):
        reply = self.service.request(method, path, content=content)
        if path == "/v2/samples" and reply.is_success:
            body = json.loads(content)
            self._stored += body if isinstance(body, list) else [body]
        return reply

    def close(self):
        self.shutdown()
        self.server_close()
        self.service.close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        gateway, content = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        gateway.seen.append(Seen(self.path, json.loads(content or "null"), time.monotonic()))
        time.sleep(gateway.delay_seconds)
        if gateway.retry_afters:
            self._answer(429, b"Slow down", {"Retry-After": gateway.retry_afters.pop(0)})
        elif gateway.is_away:
            self._answer(502, b"Bad gateway", {})
        else:
            reply = gateway.forward(self.command, self.path, content)
            self._answer(reply.status_code, reply.content, {})

    do_GET = do_POST

    def _answer(self, status, content, headers):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)
