"""Which server a request goes to, and whether it goes to another."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import aiohttp
from cachetools import LRUCache
from msgspec.structs import replace

from tasktime.domain.errors import did_you_mean
from tasktime.domain.identity import Model
from tasktime.fleet import router
from tasktime.proxy.apis import Refusal, Request
from tasktime.proxy.attempt import Attempt
from tasktime.proxy.caller import Answer, Caller
from tasktime.proxy.relay import SERVERS_FAULT, Ending
from tasktime.proxy.servers import Server
from tasktime.proxy.upstream import Upstream

MOST_ATTEMPTS = 3
RETRY_SHARE = 0.2
FIRST_RETRIES, MOST_SAVED_RETRIES = 20, 200
"""Each request earns `RETRY_SHARE` of a retry. What is saved up pays for all that wait on a server when it hangs,
and a fleet that stays overloaded gets only a fifth more to do."""
RESPONSES_KEPT = 100_000
UNTIMED_SECONDS = 60.0


class Forwarding:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._retries_left: float = FIRST_RETRIES
        self.retries_denied = 0
        self._holders = LRUCache[str, Server](RESPONSES_KEPT)
        """By a response's id, the one server that can continue it."""

    async def timed(self, request: Request, caller: Caller) -> None:
        servers, gone = await self._serving(request), asyncio.create_task(caller.until_gone())
        self._retries_left = min(self._retries_left + RETRY_SHARE, MOST_SAVED_RETRIES)
        tried: list[Server] = []
        spares = partial(self._spares, request, tried)
        try:
            while True:
                attempt = self._next_attempt(request, servers, caller, len(tried) + 1)
                tried.append(attempt.server)
                ending, servers = await attempt.run(gone, spares), spares()
                if caller.has_begun or not (servers and self._may_retry(ending)):
                    break
                attempt.server.retries += 1
            if attempt.relay.reply.id and request.api == "responses":
                self._holders[attempt.relay.reply.id] = attempt.server
            if not gone.done():
                async with asyncio.timeout(UNTIMED_SECONDS):
                    await caller.answer(ending.answer)
        except TimeoutError:  # it has stopped reading
            pass
        finally:
            gone.cancel()

    async def untimed(self, request: Request, caller: Caller) -> None:
        """For what names a model and runs none, such as a count of tokens."""
        await self._ask_in_turn(await self._serving(request), caller, request.body)

    async def about_response(self, response_id: str, caller: Caller, body: bytes) -> None:
        """To read, cancel or delete a stored response."""
        holder = self._holders.get(response_id)
        await self._ask_in_turn([holder] if holder else _up_first(self._upstream.servers), caller, body)

    async def _serving(self, request: Request) -> list[Server]:
        """The servers that list the model. Those that are down count only if all are."""
        if holder := self._holders.get(request.previous_response or ""):
            return [holder]
        servers, name = self._upstream.servers, request.model
        if not any(server.serves(name) and not server.trouble for server in servers):
            await self._upstream.listings.look_for(name)
        if found := [server for server in servers if server.serves(name)]:
            return _up_first(found)
        unheard = [f"{server.worker}: {server.trouble}" for server in servers if server.trouble and not server.models]
        if len(unheard) == len(servers):
            raise Refusal(503, "no_server", f"No server is up: {'; '.join(unheard)}")
        hint = did_you_mean(name, {model for server in servers for model in server.models}) or "; see GET /v1/models"
        down = f" (down: {'; '.join(unheard)})" if unheard else ""
        raise Refusal(404, "model_not_found", f"No server has the model {name[:200]}{down}{hint}")

    def _spares(self, request: Request, tried: list[Server]) -> list[Server]:
        """The servers that could take it next, as things stand now. One may have come up since it arrived."""
        if len(tried) == MOST_ATTEMPTS or request.previous_response in self._holders:
            return []
        servers = self._upstream.servers
        return [each for each in servers if each.serves(request.model) and not each.trouble and each not in tried]

    def _next_attempt(self, request: Request, servers: list[Server], caller: Caller, number: int) -> Attempt:
        upstream, now = self._upstream, time.monotonic()
        model = Model(next(filter(None, [server.serves(request.model) for server in servers]), request.model))
        by_worker, candidates = {server.worker: server for server in servers}, []
        for server in servers:
            conditions = upstream.traffic.preview(server.worker, model, at=now)
            if model.name in server.side_by_side:
                conditions = replace(conditions, model_switched=False)
            candidates.append(
                upstream.sightings.candidate(server.worker, server.gpu, model, request.prompt, conditions)
            )
        options = router.ranked(upstream.engine, model, request.workload(request.prompt.tokens), candidates)
        # The router tries a guess only when the best server is busy, which with a single caller it never is.
        untried = [o for o in options if o.is_new and not by_worker[o.candidate.worker].ends]
        best = (untried or options)[0]
        caller.notes = [
            (b"x-tasktime-worker", quote(best.candidate.worker, safe=" :/[]@").encode()),
            (b"x-tasktime-estimate-seconds", b"%.3f" % best.estimate.typical_seconds),
            (b"x-tasktime-attempts", b"%d" % number),
        ]
        return Attempt(upstream, by_worker[best.candidate.worker], model, request, caller, best)

    def _may_retry(self, ending: Ending) -> bool:
        """A request whose server is not running has cost the fleet nothing."""
        if ending.end not in SERVERS_FAULT:
            return False
        cost = ending.end != "unreachable"
        if self._retries_left < cost:
            self.retries_denied += 1
            return False
        self._retries_left -= cost
        return True

    async def _ask_in_turn(self, servers: list[Server], caller: Caller, body: bytes) -> None:
        """Until one knows the answer."""
        answer: Answer | None = None
        for server in servers:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with (
                    asyncio.timeout(UNTIMED_SECONDS),
                    await self._upstream.send(server, caller, body) as response,
                ):
                    answer = await self._upstream.read_whole(response)
                if answer.status != 404:
                    break
        if answer is None:
            raise Refusal(502, "unreachable", "No server answered")
        await caller.answer(answer)


def _up_first(servers: list[Server]) -> list[Server]:
    return [server for server in servers if not server.trouble] or servers
