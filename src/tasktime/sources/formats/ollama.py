"""Responses of Ollama's `/api/chat`, `/api/generate` and `/api/embed`, streamed or not."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct

from tasktime.domain.sample import Outcome
from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each
from tasktime.sources.values import cached_part, has_keys, load_fields, member, optional_time, silences, unix_time

Nanoseconds = Annotated[int, Meta(ge=0, le=2**62)]


class Response(Struct):
    """Ollama leaves out fields that are zero."""

    model: str | None = None
    created_at: str | None = None
    """In the last part of a response, its end."""
    done: bool | None = None
    done_reason: str | None = None
    error: Any = None
    embeddings: Any = None
    response: Any = None
    thinking: Any = None
    message: Any = None
    total_duration: Nanoseconds = 0
    load_duration: Nanoseconds = 0
    prompt_eval_duration: Nanoseconds | None = None
    eval_duration: Nanoseconds | None = None
    prompt_eval_count: int = 0
    prompt_eval_cached_count: int | None = None
    """A part of `prompt_eval_count`, which only newer versions give."""
    eval_count: int = 0

    @property
    def wait_seconds(self) -> float | None:
        """The time in none of the three phases was spent waiting for a free slot."""
        if not self.eval_duration:
            return None
        phases = self.load_duration + (self.prompt_eval_duration or 0) + self.eval_duration
        return max(self.total_duration - phases, 0) / 1e9

    @property
    def has_output(self) -> bool:
        in_message = (member(self.message, part) for part in ("content", "thinking", "tool_calls"))
        return any((self.response, self.thinking, *in_message))

    def first_token_seconds(self, duration_seconds: float) -> float | None:
        """All that came before the decoding."""
        return duration_seconds - self.eval_duration / 1e9 if self.eval_duration else None


class _Stream:
    """When the parts of the current response came. Parts have no id, so they belong to the next that is done."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._parts, self._first, self._last, self._longest_gap = 0, 0.0, 0.0, 0.0

    def add(self, part: Response) -> None:
        if (part.done is False or self._parts) and part.has_output and (at := optional_time(part.created_at)):
            self._longest_gap = max(self._longest_gap, at - (self._last or at))
            self._parts, self._first, self._last = self._parts + 1, self._first or at, at

    def outcome(self, done: Response, started: float | None) -> Outcome:
        """Parts that outnumber its tokens, or came before its start, are mixed with those of another response."""
        seconds = done.total_duration / 1e9
        if started and started < self._first and self._parts <= done.eval_count:
            return silences(seconds, self._first - started, self._longest_gap if self._parts > 1 else None)
        return silences(seconds, done.first_token_seconds(seconds))


def recognises(value: object) -> bool:
    shapes = ("done", "model"), ("total_duration", "eval_count"), ("total_duration", "embeddings")
    return any(has_keys(value, *keys) for keys in shapes)


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, Response, partial(_rows, _Stream()))


def _rows(stream: _Stream, line: int, response: Response) -> Iterator[Item]:
    stream.add(response)
    if response.error:
        yield Skip(line, FAILED, bad=False)
    elif response.done_reason in ("load", "unload"):
        yield Skip(line, "the request only loaded or unloaded a model", bad=False)
    elif response.embeddings is not None:
        yield Row(line, _shared_fields(response) | {"task_type": "embedding"})
    elif response.done is None and not response.eval_count:
        yield Skip(line, "not a response of /api/chat, /api/generate or /api/embed")
    elif response.done is not False:
        fields = _shared_fields(response) | {
            "cached_tokens": cached_part(response.prompt_eval_cached_count, response.prompt_eval_count),
            "completion_tokens": response.eval_count,
            "max_new_tokens": response.eval_count if response.done_reason == "length" else None,
            "wait_seconds": response.wait_seconds,
        }
        yield Row(line, fields, outcome=stream.outcome(response, fields["started_at"]))
    if response.done is not False:
        stream.clear()


def _shared_fields(response: Response) -> dict[str, Any]:
    seconds = response.total_duration / 1e9
    ended = None if response.created_at is None else unix_time("created_at", response.created_at)
    return {
        "model": response.model,
        "duration_seconds": seconds,
        "input_tokens": response.prompt_eval_count,
        **load_fields(response.load_duration / 1e9, seconds),
        "started_at": ended and ended - seconds,
        "finished_at": ended,
    }
