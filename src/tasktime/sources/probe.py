"""Timing a small designed set of requests against a live inference server."""

import math
import random
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.sample import Sample
from tasktime.domain.workload import LlmWorkload
from tasktime.estimation.engine import Engine
from tasktime.fleet.traffic import Traffic
from tasktime.settings import Settings
from tasktime.sources.inference_server import InferenceServer, OutOfTime, Refused, Request

MOST_PARALLEL = 256
_LONE_REQUESTS, _ROUNDS_OF_BURSTS = 48, 3
"""For each model."""
_RUN_LENGTH = 4
"""Requests to one model before the next has its turn."""
_HELD_OUT_EVERY = 5  # coprime with the run length, so that switches fall on both sides
_MOST_WORDS, _MOST_TOKENS, _SPAN = 2048, 512, 16
_FIRST_SCALE, _LEAST_SCALE, _SCALE_STEP = 1 / 16, 1 / 256, 1.3
_MOST_TOKENS_PER_WORD, _TEMPLATE_TOKENS = 2, 100
_IMAGE_SIDES = ((), (256,), (), (768,), (384, 384), (), (1024,))
_WORDS = "river stone harbour lantern meadow winter engine garden letter market bridge forest".split()
_INSTRUCTION = "Write a very long story from these notes. Do not stop early.".split()
_IRRATIONAL_STEPS = 0.7548776662, 0.5698402910  # the R2 sequence fills a square evenly from the first points on


class ProbePlan(Struct, frozen=True, kw_only=True):
    models: Mapping[str, Model]
    """By the names that the server knows."""
    gpu: Gpu
    budget_seconds: float
    images: bool = False
    parallel: int = 1
    repeat_prefix: bool = False

    @property
    def burst_sizes(self) -> list[int]:
        """2, 4, 8 and so on, up to `parallel`."""
        return [min(2**power, self.parallel) for power in range(1, (self.parallel - 1).bit_length() + 1)]

    @property
    def most_requests(self) -> int:
        in_bursts = _ROUNDS_OF_BURSTS * (1 + sum(self.burst_sizes)) if self.burst_sizes else 0
        return len(self.models) * (_LONE_REQUESTS + in_bursts)


class Probe:
    """Prompt and output lengths vary independently. One scale on both fits them to the budget and the context."""

    def __init__(self, server: InferenceServer, plan: ProbePlan) -> None:
        self._server, self._plan, self._traffic = server, plan, Traffic()
        self._ends = time.monotonic() + plan.budget_seconds
        self._numbers = count()
        self._scale, self._largest_scale = _FIRST_SCALE, 1.0
        self._asked_for_context: set[str] = set()
        self._last_model: str | None = None
        self._last_words: list[str] = []

    def samples(self) -> Iterator[Sample]:
        """Requests one at a time, and then, with half of the budget, in bursts."""
        with suppress(OutOfTime):
            yield from self._lone_requests(self._ends - self._plan.budget_seconds / 2 * bool(self._plan.burst_sizes))
            for _ in range(_ROUNDS_OF_BURSTS if self._plan.burst_sizes else 0):
                for name in self._plan.models:
                    yield from self._alone(name)  # so that no burst waits for a load
                    for size in self._plan.burst_sizes:
                        yield from self._burst(name, size)

    def _lone_requests(self, ends: float) -> Iterator[Sample]:
        names = list(self._plan.models)
        total = _LONE_REQUESTS * len(names)
        for number in range(total):
            if time.monotonic() >= ends:
                return
            repeats = self._plan.repeat_prefix and number % 2 == 1
            for sample in self._alone(names[number // _RUN_LENGTH % len(names)], repeats=repeats):
                yield sample
                fair_share = (ends - time.monotonic()) / max(total - number - 1, 1)
                if not sample.conditions.model_switched:
                    step = _SCALE_STEP if sample.duration_seconds < fair_share else 1 / _SCALE_STEP
                    self._scale = min(max(self._scale * step, _FIRST_SCALE), self._largest_scale)

    def _alone(self, name: str, *, repeats: bool = False) -> Iterator[Sample]:
        while True:
            request, repeated_share = self._request(self._scale, self._last_words if repeats else [])
            try:
                sample = self._time(name, request, repeated_share)
                break
            except Refused as refusal:
                self._shorten(refusal)
        self._last_model, self._last_words = name, request.prompt.split()
        if name not in self._asked_for_context:
            self._asked_for_context.add(name)
            if context := self._server.context_tokens(name):
                fits = (context - _TEMPLATE_TOKENS) / (_MOST_WORDS * _MOST_TOKENS_PER_WORD + _MOST_TOKENS)
                self._limit_scale(max(fits, _LEAST_SCALE))
        if sample.conditions.model_switched is not None:
            yield sample

    def _burst(self, name: str, size: int) -> Iterator[Sample]:
        """A round of bursts has at most the work of the lone requests, so that it ends within the budget."""
        scale = self._scale * min(_LONE_REQUESTS / sum(self._plan.burst_sizes), 1)
        requests = [self._request(scale, [])[0] for _ in range(size)]
        refusal, pool = None, ThreadPoolExecutor(size)
        try:
            for done in as_completed([pool.submit(self._time, name, request, 0.0) for request in requests]):
                try:
                    yield done.result()
                except Refused as error:  # some servers share one context among their requests
                    refusal = error
        finally:
            pool.shutdown(wait=False)
        if refusal:
            self._shorten(refusal)

    def _shorten(self, refusal: Refused) -> None:
        """A refusal that shorter requests do not cure has another cause."""
        if self._scale <= _LEAST_SCALE:
            raise refusal
        self._limit_scale(self._scale / 2)

    def _limit_scale(self, largest: float) -> None:
        self._largest_scale = min(self._largest_scale, largest)
        self._scale = min(self._scale, self._largest_scale)

    def _request(self, scale: float, earlier_words: list[str]) -> tuple[Request, float]:
        """The request, and the share of its prompt that repeats the earlier one. A random number ends that part."""
        number = next(self._numbers)
        prompt_share, output_share = (_SPAN ** -(number * step % 1) for step in _IRRATIONAL_STEPS)
        length = round(_MOST_WORDS * scale * prompt_share)
        repeated = earlier_words[: round(_MOST_WORDS * scale) - length]
        words = [*repeated, f"{random.getrandbits(40)}.", *random.choices(_WORDS, k=length), *_INSTRUCTION]
        request = Request(
            prompt=" ".join(words),
            max_tokens=max(round(_MOST_TOKENS * scale * output_share), 2),
            image_sides=_IMAGE_SIDES[number % len(_IMAGE_SIDES)] if self._plan.images and not repeated else (),
        )
        return request, len(repeated) / len(words)

    def _time(self, name: str, request: Request, repeated_share: float) -> Sample:
        if (left := self._ends - time.monotonic()) <= 0:
            raise OutOfTime
        model, job = self._plan.models[name], LlmWorkload(max_new_tokens=request.max_tokens)
        run = self._traffic.start("server", model, job, at=time.monotonic())
        try:
            reply = self._server.generate(name, request, timeout=left)
        finally:
            conditions, ended = self._traffic.finish(run, at=time.monotonic()), round(time.time(), 6)
        # A server that does not say whether it loaded the model leaves the very first request unknown.
        switched = None if self._last_model is None else name != self._last_model
        cached = round(reply.input_tokens * repeated_share) if reply.cached_tokens is None else reply.cached_tokens
        workload = LlmWorkload(
            input_tokens=reply.input_tokens,
            completion_tokens=reply.completion_tokens,
            max_new_tokens=request.max_tokens,
            image_count=len(request.image_sides),
            image_pixels=sum(side * side for side in request.image_sides),
        )
        return Sample(
            model=model,
            workload=workload,
            gpu=self._plan.gpu,
            duration_seconds=reply.seconds,
            outcome=reply.outcome,
            conditions=replace(
                conditions, cached_tokens=cached, model_switched=switched if reply.loaded is None else reply.loaded
            ),
            started_at=round(ended - reply.seconds, 6),
            finished_at=ended,
        )


def held_out_errors(samples: Sequence[Sample], settings: Settings) -> dict[Model, tuple[float, int]]:
    """Per model, the mean |ln(estimate / duration)| on requests that the fit did not see, and their number."""
    engine = Engine(settings)
    for number, sample in enumerate(samples, 1):
        if number % _HELD_OUT_EVERY:
            engine.learn(sample)
    errors: dict[Model, list[float]] = {}
    for sample in samples[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]:
        seconds = engine.estimate(
            Question(sample.model, sample.workload, sample.gpu, conditions=sample.conditions)
        ).seconds
        errors.setdefault(sample.model, []).append(abs(math.log(max(seconds, 1e-3) / sample.duration_seconds)))
    return {model: (statistics.fmean(found), len(found)) for model, found in errors.items()}
