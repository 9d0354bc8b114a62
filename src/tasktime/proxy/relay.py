"""Passing one server's reply on to the caller.

Status 200 proves nothing, since servers send it before they queue a request. So the caller is sent nothing until real
output has come, and up to then the request can go to another server unseen. After that, a reply that breaks off ends
with an error event, and never with what looks like a finished answer.
"""

import math
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

import aiohttp

from tasktime.proxy.apis import Refusal, Reply, Request
from tasktime.proxy.caller import Answer, Caller, passed_on
from tasktime.proxy.servers import Server
from tasktime.proxy.upstream import Upstream

End = Literal["finished", "refused", "failed", "unreachable", "timed_out", "left"]
"""A request is *refused* for a mistake of its own, and *left* by its caller or by a proxy that is stopping."""
SERVERS_FAULT: tuple[End, ...] = ("failed", "unreachable", "timed_out")
BLOCKED_SECONDS = 0.05
"""A send that takes longer was waiting for the caller to read."""
_BUSY = (408, 429)


class Ending(NamedTuple):
    end: End
    answer: Answer = Answer(200, [], b"")
    """What is still to be sent to the caller, unless another server is tried."""


class Relay:
    def __init__(self, upstream: Upstream, server: Server, request: Request, caller: Caller) -> None:
        self._upstream, self._server, self._request, self._caller = upstream, server, request, caller
        self.reply = Reply(request)
        self.sending_since: float | None = None
        self.blocked_seconds, self.resumed_at = 0.0, -math.inf
        """How long the caller has kept the stream waiting, and when it last stopped doing so."""

    async def run(self, on_output: Callable[[], None]) -> Ending:
        try:
            async with await self._upstream.send(self._server, self._caller, self._request.body) as response:
                if response.status == 200 and response.content_type == "text/event-stream":
                    return await self._stream(response, on_output)
                answer = await self._upstream.read_whole(response)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            return self.cut_short("unreachable", 502, "cannot be reached")
        except aiohttp.ClientError:
            return self.cut_short("failed", 502, "broke off its answer")
        if answer.status != 200:
            return Ending(_end_of(answer.status), answer)
        self.reply.read_whole(answer.body)
        return Ending(self._end_of_reply(), answer)

    def cut_short(self, end: End, status: int, what: str) -> Ending:
        """`what` says what the server did. A caller who has the whole answer loses nothing."""
        refusal, api = Refusal(status, end, f"{self._server.worker} {what}"), self._request.api
        if not self._caller.has_begun:
            return Ending(end, Answer.of_refusal(refusal, api))
        return Ending("finished") if self.reply.is_whole else Ending(end, Answer(status, [], refusal.event(api)))

    async def _stream(self, response: aiohttp.ClientResponse, on_output: Callable[[], None]) -> Ending:
        reply, headers, held = self.reply, passed_on(response.raw_headers), bytearray()
        while True:
            chunk, outputs = await response.content.readany(), reply.outputs
            held += reply.read_stream(chunk)
            for _ in range(reply.outputs - outputs):  # a busy proxy reads many at once
                on_output()
            if not chunk or reply.error_status:
                break
            if held and reply.outputs:
                if not self._caller.has_begun:
                    await self._caller.begin(200, headers)
                await self._send(bytes(held))
                held.clear()
            self._upstream.check_size(len(held) + reply.unfinished_bytes)
        if not (reply.is_whole or reply.error_status or reply.outputs):
            return self.cut_short("failed", 502, "ended its answer before any output")
        if not (reply.is_whole or reply.error_is_raised):
            held += Refusal(502, "failed", f"{self._server.worker} broke off its answer").event(self._request.api)
        return Ending(self._end_of_reply(), Answer(200, headers, bytes(held)))

    async def _send(self, events: bytes) -> None:
        self.sending_since = began = time.monotonic()
        await self._caller.send(events)
        self.sending_since = None
        if (now := time.monotonic()) - began > BLOCKED_SECONDS:
            self.blocked_seconds, self.resumed_at = self.blocked_seconds + now - began, now

    def _end_of_reply(self) -> End:
        return "finished" if self.reply.is_whole else _end_of(self.reply.error_status or 500)


def _end_of(status: int) -> End:
    return "failed" if status >= 500 or status in _BUSY else "refused"
