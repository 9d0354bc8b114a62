"""Responses of Ollama's `/api/chat` and `/api/generate`, streamed or not."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each, has_keys

LOAD_SECONDS = 0.5
"""A `load_duration` above this is a real load. A warm model reports about 0.1 s."""


class Response(Struct):
    """Ollama leaves out fields that are zero."""

    model: str | None = None
    created_at: str | None = None
    done: bool | None = None
    done_reason: str | None = None
    error: Any = None
    total_duration: int = 0
    load_duration: int = 0
    prompt_eval_count: int = 0
    eval_count: int = 0


def recognises(value: object) -> bool:
    return has_keys(value, "done", "model") or has_keys(value, "total_duration", "eval_count")


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, Response, rows)


def rows(line: int, response: Response) -> Iterator[Item]:
    if response.error:
        yield Skip(line, FAILED, bad=False)
    elif response.done_reason in ("load", "unload"):
        yield Skip(line, "the request only loaded or unloaded a model", bad=False)
    elif response.done is None and not response.eval_count:
        yield Skip(line, "not a response of /api/chat or /api/generate")
    elif response.done is not False:
        fields = {
            "model": response.model,
            "duration_seconds": min(response.total_duration, 2**64) / 1e9 if response.total_duration > 0 else 0,
            "input_tokens": response.prompt_eval_count,
            "completion_tokens": response.eval_count,
            "max_new_tokens": response.eval_count if response.done_reason == "length" else None,
            "model_switched": response.load_duration > LOAD_SECONDS * 1e9,
            "finished_at": response.created_at,
        }
        yield Row(line, fields)
