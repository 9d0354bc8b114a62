"""The deadlines that the service gave lately, for use while it is away."""

import math
from collections import deque

from tasktime.domain.conditions import Conditions
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.workload import Workload, output_length

_KINDS_KEPT, _DEADLINES_KEPT = 1000, 16
_SHORT_PAUSE_SECONDS = 60.0
"""No server is expected to unload a model after a pause as short as this."""

_Kind = tuple[str, Model, Gpu | None, str | None]


class KnownDeadlines:
    """A harder job never gets a shorter deadline, so one known for a job at least as hard is safe."""

    def __init__(self) -> None:
        self._known: dict[_Kind, deque[tuple[Question, float]]] = {}

    def remember(self, question: Question, timeout_seconds: float) -> None:
        if len(self._known) >= _KINDS_KEPT:
            self._known.clear()
        self._known.setdefault(_kind(question), deque(maxlen=_DEADLINES_KEPT)).appendleft((question, timeout_seconds))

    def safe_for(self, asked: Question) -> float | None:
        for known, timeout_seconds in list(self._known.get(_kind(asked), ())):
            if _is_as_large(known.workload, asked.workload) and _are_as_hard(known.conditions, asked.conditions):
                return timeout_seconds
        return None


def _kind(question: Question) -> _Kind:
    return question.workload.task_type, question.model, question.gpu, question.worker


def _is_as_large(known: Workload, job: Workload) -> bool:
    larger = known.sizes | {"max_new_tokens": output_length(known, math.inf)}
    asked = job.sizes | {"max_new_tokens": output_length(job, math.inf)}
    return all(size <= larger.get(name, 0) for name, size in asked.items())


def _are_as_hard(known: Conditions, asked: Conditions) -> bool:
    loads_model = {False: 0, None: 1, True: 2}
    return (
        _load(known) >= _load(asked)
        and loads_model[known.model_switched] >= loads_model[asked.model_switched]
        and (known.cached_tokens or 0) <= (asked.cached_tokens or 0)
        and max(known.idle_seconds or 0, _SHORT_PAUSE_SECONDS) >= (asked.idle_seconds or 0)
    )


def _load(conditions: Conditions) -> float:
    """An unknown load counts as more than none, since its deadline covers the usual loads, and as less than one."""
    if conditions.in_flight is None and conditions.mean_in_flight is None:
        return 0.5
    return max(conditions.in_flight or 0, conditions.mean_in_flight or 0)
