"""A stand-in for an LLM server, which speaks each API and can be told to go wrong."""

import asyncio
import json
import threading
from typing import NamedTuple

from aiohttp import web

from tests.support.environment import free_port


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes


def event(data, name=None):
    return (f"event: {name}\n" if name else "").encode() + b"data: " + json.dumps(data).encode() + b"\n\n"


def chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return event({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]})


def named(kind, **members):
    return event({"type": kind, **members}, kind)


class StandIn:
    """`fault` is a status to answer with, the bytes of a whole stream, or one of the words in `_stream`."""

    def __init__(self, models=("m",), first_seconds=0.0, gap_seconds=0.0, tokens=5, port=None):
        self.models, self.first_seconds, self.gap_seconds, self.tokens = (
            list(models),
            first_seconds,
            gap_seconds,
            tokens,
        )
        self.port, self.fault, self.word, self.cached_tokens = port or free_port(), None, "hi ", 0
        self.outputs_in_a_write, self.fault_after = 1, 2
        self.address, self.url = f"127.0.0.1:{self.port}", f"http://127.0.0.1:{self.port}"
        self.received, self.listed_with, self.open, self.sent_tokens, self._connections = [], None, 0, 0, set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.start()

    def start(self):
        async def listen():
            app = web.Application(client_max_size=2**30)
            app.add_routes([web.get("/v1/models", self._list), web.route("*", "/v1/{rest:.*}", self._answer)])
            self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()

        asyncio.run_coroutine_threadsafe(listen(), self._loop).result()

    def stop(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    def close(self):
        if self._runner.server:
            self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _list(self, request):
        self.listed_with = request.headers.get("authorization")
        await asyncio.sleep(3600 if self.fault == "frozen" else 0)
        listed = [{"id": name, "object": "model", "created": 1, "owned_by": "us"} for name in self.models]
        return web.json_response({"object": "list", "data": listed or None})

    async def _answer(self, request):
        body = await request.read()
        self.received.append(Received(request.path_qs, {k.lower(): v for k, v in request.headers.items()}, body))
        is_reused = request.transport in self._connections
        if self.fault == "drops kept connections":
            self._connections.add(request.transport)
            if is_reused:
                request.transport.abort()
        self.open += 1
        try:
            await asyncio.sleep(3600 if self.fault == "frozen" else 0)
            if isinstance(self.fault, int):
                problem = {"error": {"message": f"said by {self.address}"}}
                return web.json_response(problem, status=self.fault, headers={"retry-after": "7"})
            asked = json.loads(body or b"{}")
            return await (self._stream if asked.get("stream") else self._whole)(request, asked)
        finally:
            self.open -= 1

    async def _whole(self, request, asked):
        await asyncio.sleep(3600 if self.fault == "hangs" else self.first_seconds + self.tokens * self.gap_seconds)
        text, usage = self.word * self.tokens, {"input_tokens": 20, "output_tokens": self.tokens}
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "text": text, "finish_reason": "stop"}
        answer = {
            "/v1/embeddings": {"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 20}},
            "/v1/messages": {"type": "message", "content": [{"type": "text", "text": text}], "usage": usage},
            "/v1/messages/count_tokens": {"input_tokens": 20},
            "/v1/chat/completions": {"choices": [choice], "usage": self._usage()},
            "/v1/completions": {"choices": [choice], "usage": self._usage()},
        }.get(request.path, {"id": f"resp_{self.port}", "object": "response", "output": [], "usage": usage})
        return web.json_response(answer, headers={"x-request-id": "r-1"})

    async def _stream(self, request, asked):
        response = web.StreamResponse(headers={"content-type": "text/event-stream", "x-request-id": "r-1"})
        await response.prepare(request)
        if isinstance(self.fault, bytes):
            for start in range(0, len(self.fault), 7):
                await response.write(self.fault[start : start + 7])
                await asyncio.sleep(0)
            return response
        opening, output, ending = self._events(request.path, asked)
        await response.write(opening)
        while self.fault == "hangs":
            await response.write(b": ping\n\n")
            await asyncio.sleep(0.1)
        await asyncio.sleep(self.first_seconds)
        for number in range(self.tokens):
            if number == self.fault_after and self.fault == "stalls":
                await asyncio.sleep(3600)
            if number == self.fault_after and self.fault == "dies":
                await response.write(output[:20])
                request.transport.abort()
            if number == self.fault_after and self.fault == "ends early":
                return response
            await response.write(output * self.outputs_in_a_write)
            self.sent_tokens += 1
            await asyncio.sleep(self.gap_seconds)
        await response.write(ending)
        return response

    def _events(self, path, asked):
        """What opens a stream, each of its outputs, and what ends it."""
        usage = {"input_tokens": 20, "output_tokens": self.tokens}
        if path == "/v1/messages":
            message = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
            block = {"index": 0, "content_block": {"type": "text", "text": ""}}
            return (
                named("message_start", message=message) + named("content_block_start", **block),
                named("content_block_delta", index=0, delta={"type": "text_delta", "text": self.word}),
                named("message_delta", delta={"stop_reason": "end_turn"}, usage=usage) + named("message_stop"),
            )
        if path == "/v1/responses":
            response = {"id": f"resp_{self.port}", "object": "response", "error": None}
            return (
                named("response.created", response=response),
                named("response.output_text.delta", delta=self.word),
                named("response.completed", response=response | {"usage": usage}),
            )
        counts = event({"choices": [], "usage": self._usage()}) if asked.get("stream_options") else b""
        opening, ending = chunk({"role": "assistant", "content": ""}), chunk({}, "stop") + counts + b"data: [DONE]\n\n"
        return opening, chunk({"content": self.word}), ending

    def _usage(self):
        details = {"cached_tokens": self.cached_tokens}
        return {"prompt_tokens": 20, "completion_tokens": self.tokens, "prompt_tokens_details": details}
