"""Choosing the deployment that will finish a request first."""

import asyncio
import time
from collections import Counter, defaultdict
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from tasktime.client import estimator_verbs
from tasktime.client.fail_open import QUICK_SECONDS, FailOpenClient
from tasktime.client.stopwatch import preview
from tasktime.domain.answers import Placement
from tasktime.domain.candidate import Candidate
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.workload import Workload
from tasktime.integrations.litellm.requests import Servers, model_of

Deployment = dict[str, Any]

RESERVED_SECONDS = 5.0
"""A request that was routed and has not started after this long was turned away by LiteLLM."""
PASSED_OVER_SECONDS = 5.0
"""A server that fails at once is always idle, and would otherwise be chosen again and again."""


class _Option(NamedTuple):
    deployment: Deployment
    model: Model
    worker: str
    gpu: Gpu


@dataclass(eq=False)
class _Reservation:
    worker: str
    until: float


_reserved_here = ContextVar[tuple[_Reservation, ...]]("tasktime_reservations", default=())


class Routing:
    """Requests are routed one at a time, and each counts those before it, so that a burst spreads."""

    def __init__(self, service: FailOpenClient, servers: Servers) -> None:
        self._service, self._servers = service, servers
        self._reservations: set[_Reservation] = set()
        self._failed_at: dict[str, float] = {}
        self._turns: dict[frozenset[str], tuple[asyncio.AbstractEventLoop, asyncio.Lock]] = {}

    async def narrow(self, deployments: list[Deployment], workload: Workload) -> list[Deployment]:
        """The best of each set of deployments that LiteLLM treats alike. All of them, if there is no answer in time."""
        self.release()
        alike = defaultdict[str, list[Deployment]](list)
        for deployment in deployments:
            alike[_traits(deployment)].append(deployment)
        if len(alike) == len(deployments) or self._service.is_resting:
            return deployments
        turn = self._turn(deployments)
        try:
            async with asyncio.timeout(QUICK_SECONDS):
                await turn.acquire()
        except TimeoutError:
            return deployments
        try:
            return [kept for members in alike.values() for kept in await self._best(members, workload)]
        finally:
            turn.release()

    def release(self) -> None:
        """The request that this asyncio task routed has started, and is counted as load from now on."""
        self._reservations.difference_update(_reserved_here.get())
        _reserved_here.set(())

    def note_failure(self, worker: str) -> None:
        self._failed_at[worker] = time.monotonic()

    async def _best(self, deployments: list[Deployment], workload: Workload) -> list[Deployment]:
        options = [option for deployment in deployments if (option := self._option(deployment))]
        if len(deployments) == 1 or len(options) < len(deployments):  # no choice, or one that cannot be weighed
            return deployments
        recently = time.monotonic() - PASSED_OVER_SECONDS
        options = [option for option in options if self._failed_at.get(option.worker, recently) <= recently] or options
        models = list(dict.fromkeys(option.model for option in options))
        rankings = await asyncio.gather(*(self._rank(model, workload, options) for model in models))
        firsts = {model: ranking[0] for model, ranking in zip(models, rankings, strict=True) if ranking}
        if len(firsts) < len(models):
            return deployments
        model = min(models, key=lambda model: firsts[model].finishes_in_seconds)
        worker = firsts[model].worker
        self._reserve(worker)
        return [option.deployment for option in options if (option.model, option.worker) == (model, worker)]

    async def _rank(self, model: Model, workload: Workload, options: list[_Option]) -> list[Placement] | None:
        now = time.monotonic()
        self._reservations = {each for each in self._reservations.copy() if each.until > now}
        reserved = Counter(reservation.worker for reservation in self._reservations)
        candidates = []
        for worker, gpu in {option.worker: option.gpu for option in options if option.model == model}.items():
            seen = preview(worker, model)
            conditions = replace(seen, in_flight=(seen.in_flight or 0) + reserved[worker])
            candidates.append(Candidate(worker, gpu, conditions=conditions))
        return await self._service.ask_async(estimator_verbs.rank(model, workload, candidates))

    def _reserve(self, worker: str) -> None:
        self._reservations.add(reservation := _Reservation(worker, time.monotonic() + RESERVED_SECONDS))
        _reserved_here.set((*_reserved_here.get(), reservation))

    def _option(self, deployment: Deployment) -> _Option | None:
        parameters = deployment["litellm_params"]
        server = self._servers.behind(parameters | {"model_info": deployment.get("model_info")})
        if server is None or server.worker is None:
            return None
        return _Option(deployment, model_of(parameters["model"]), server.worker, server.gpu)

    def _turn(self, deployments: list[Deployment]) -> asyncio.Lock:
        """Requests for the same servers take turns, whichever model they name."""
        group = frozenset(str(deployment["litellm_params"].get("api_base")) for deployment in deployments)
        loop = asyncio.get_running_loop()
        if group not in self._turns or self._turns[group][0] is not loop:  # a lock works in one event loop only
            self._turns[group] = loop, asyncio.Lock()
        return self._turns[group][1]


def _traits(deployment: Deployment) -> str:
    """What LiteLLM filters by after it has asked us. One deployment of each sort must be left for it."""
    settings = (deployment.get("model_info") or {}) | deployment["litellm_params"]
    return repr([settings.get(name) for name in ("order", "tags", "tag_regex", "region_name", "max_input_tokens")])
