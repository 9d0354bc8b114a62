"""Responses of Ollama's `/api/chat`, `/api/generate` and `/api/embed`, streamed or not."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each
from tasktime.sources.values import cached_part, has_keys, load_fields, unix_time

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


def recognises(value: object) -> bool:
    shapes = ("done", "model"), ("total_duration", "eval_count"), ("total_duration", "embeddings")
    return any(has_keys(value, *keys) for keys in shapes)


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, Response, rows)


def rows(line: int, response: Response) -> Iterator[Item]:
    if response.error:
        yield Skip(line, FAILED, bad=False)
    elif response.done_reason in ("load", "unload"):
        yield Skip(line, "the request only loaded or unloaded a model", bad=False)
    elif response.embeddings is not None:
        yield Row(line, _shared_fields(response) | {"task_type": "embedding"})
    elif response.done is None and not response.eval_count:
        yield Skip(line, "not a response of /api/chat, /api/generate or /api/embed")
    elif response.done is not False:
        fields = {
            "cached_tokens": cached_part(response.prompt_eval_cached_count, response.prompt_eval_count),
            "completion_tokens": response.eval_count,
            "max_new_tokens": response.eval_count if response.done_reason == "length" else None,
            "wait_seconds": response.wait_seconds,
        }
        yield Row(line, _shared_fields(response) | fields)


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
