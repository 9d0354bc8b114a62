"""The limits on one job's silences, and what its silences teach.

Some servers send nothing while they build a tool call, for minutes. So requests with tools have silences of their
own, and the whole task's deadline until those are learned.
"""

import math
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from tasktime.domain.sample import Sample
from tasktime.domain.workload import LlmWorkload
from tasktime.estimation.adaptive.forecast import Forecast
from tasktime.estimation.adaptive.record import AdaptiveRecord
from tasktime.estimation.adaptive.silences import Silence, Silences
from tasktime.estimation.adaptive.unknowns import DELAY_ROOM, SHORT_MEMORY, Levels
from tasktime.estimation.policy import StreamLimits, clamped
from tasktime.estimation.records import dot
from tasktime.settings import Settings

UNLEARNED_SECONDS = 60.0
"""An LLM's limit until it is learned. Before the first token, the prompt and a model load are allowed besides."""
TRICKLE = 10.0
"""A stream whose outputs come this many times as slowly as the slowest honest one's has hung."""


class Stream:
    """What one record says of one job's silences, and learns of them."""

    def __init__(self, forecast: Forecast) -> None:
        self._forecast, self._job, self._settings = forecast, forecast.job, forecast.evidence.settings
        self._has_tools = bool(self._job.conditions.has_tools)
        self._silences = forecast.record.silences.get(int(self._has_tools)) or _NONE_YET
        self._first_size = self._stall_size = forecast.times[0]  # a step of an image grows with the whole job
        if isinstance(self._job.workload, LlmWorkload):
            self._first_size, self._stall_size = 1 + self._job.prompt_tokens * (1 - (self._job.cached_share or 0)), 1

    def limits(self, deadline: float) -> StreamLimits:
        """`deadline` is the whole task's, which stands in for what is not learned."""
        silences, settings = self._silences, self._settings
        first, stall = self._base_limits(deadline)
        trickle = stall
        if self._is_learned(silences.per_token):  # a chunk may hold many tokens, so no usual gap is a trickle
            gap = silences.stall.longest
            trickle = min(max(TRICKLE * silences.per_token.base_limit(1), gap), stall)
        limits = silences.first.lengthened(first), silences.stall.lengthened(stall), silences.stall.lengthened(trickle)
        return StreamLimits(*[min(seconds, settings.max_timeout_seconds) for seconds in limits])

    def first_token_seconds(self) -> float | None:
        """The usual time to the first token, waiting and a likely model load included."""
        silences, fitted = self._silences, self._forecast.fitted
        if not silences.first.bands:
            return None
        ahead = fitted.record.crowding.stated(self._job.conditions).ahead
        seconds = silences.first.typical(self._first_size) + ahead * silences.queued_per_task
        load = fitted.weights[fitted.layout.loading] if fitted.loaded else 0.0
        return min(seconds * self._forecast.slowdown + load, self._forecast.typical_seconds)

    def learn(self, sample: Sample, loaded: bool) -> None:
        outcome, conditions, forecast = sample.outcome, sample.conditions, self._forecast
        first_token, queued = outcome.first_token_seconds, conditions.queued_seconds or 0.0
        if first_token is None and not (sample.timed_out and self._silences.first.bands):
            return
        silences = self._silences = forecast.record.silences.setdefault(int(self._has_tools), Silences())
        first, stall = self._base_limits(forecast.base_deadline())
        if sample.timed_out and outcome.limit_passed != "whole_task":
            if first_token is None:
                silences.first.learn_timeout(sample.duration_seconds - queued, first)
            else:  # when its last output came is not known, but a stream is ended at our limit
                silent = min(sample.duration_seconds - first_token, silences.stall.lengthened(stall))
                silences.stall.learn_timeout(silent, stall)
        if sample.timed_out or first_token is None:
            return
        levels, slowdown = forecast.evidence.levels, forecast.slowdown
        if not loaded or outcome.load_seconds is not None:
            silent = first_token - queued - (outcome.load_seconds or 0.0)
            silences.first.learn(silent / slowdown, self._first_size, first / slowdown, levels)
        if conditions.in_flight:
            silences.queued_per_task += (queued / conditions.in_flight - silences.queued_per_task) * SHORT_MEMORY
        if outcome.longest_gap_seconds is not None:
            silences.stall.learn(outcome.longest_gap_seconds / slowdown, self._stall_size, stall / slowdown, levels)
        if (decoding := sample.decoding_seconds) is not None and (tokens := self._job.output or 0) > 1:
            per_token = decoding / (tokens - 1)
            silences.per_token.learn(per_token / slowdown, 1, math.inf, levels)

    def _base_limits(self, deadline: float) -> tuple[float, float]:
        """Before the first output and after it, while there are no timeouts to explain."""
        silences, forecast, settings = self._silences, self._forecast, self._settings
        first = stall = clamped(deadline, settings)
        is_text = isinstance(self._job.workload, LlmWorkload) and not self._has_tools
        slowdown = max(forecast.slowdown, 1)
        if self._is_learned(silences.first):
            first = silences.first.base_limit(self._first_size) * slowdown + forecast.model_load_allowance()
            if is_text:  # until gaps are known, one may be as long as the usual wait for a first token
                stall = silences.first.base_limit(0) * slowdown
        elif is_text:
            fitted, prior = replace(forecast.fitted, loaded=False), forecast.evidence.prior
            prompt = fitted.seconds(amounts := fitted.amounts(0))
            if prior and prior.is_from_hardware and not forecast.record.samples:  # a guess shortens no limit
                prompt = max(prompt, dot(prior.rivals[0], amounts))
            first = DELAY_ROOM * (prompt + fitted.model_load_seconds) + UNLEARNED_SECONDS
            stall = UNLEARNED_SECONDS
        if self._is_learned(silences.stall):
            stall = silences.base_stall_limit(self._stall_size, meets_load=forecast.fitted.meets_load) * slowdown
        return max(first, settings.min_silence_seconds), max(stall, settings.min_silence_seconds)

    def _is_learned(self, silence: Silence) -> bool:
        return silence.is_learned(self._forecast.evidence.levels, has_tools=self._has_tools)


def usual_limits(record: AdaptiveRecord, levels: Levels, settings: Settings) -> tuple[float | None, float | None]:
    """Before the first output and after it, for a task of the usual size and no model load. Each once it is learned.

    They are those of requests without tools, unless all have had tools.
    """
    has_tools = min(record.silences, default=0)
    silences = record.silences.get(has_tools, _NONE_YET)

    def limit(silence: Silence, base: Callable[[float], float]) -> float | None:
        if not silence.is_learned(levels, has_tools=bool(has_tools)):
            return None
        return min(silence.lengthened(max(base(0), settings.min_silence_seconds)), settings.max_timeout_seconds)

    stall = partial(silences.base_stall_limit, meets_load=bool(record.crowding.peak))
    return limit(silences.first, silences.first.base_limit), limit(silences.stall, stall)


_NONE_YET = Silences()
