"""What every reader yields, and the few rules that all formats share."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from tasktime.domain.errors import InvalidInput

T = TypeVar("T")


class Row(Struct, frozen=True):
    """One request, in the shared vocabulary."""

    line: int
    fields: dict[str, Any]
    guesses: dict[str, Any] = {}
    """Values that a flag overrides, because the format only suggests them."""
    endpoints: tuple[str | None, ...] = ()
    """Names of the server, to look up in the `endpoints` setting."""
    identity: object = None
    """Whatever else tells this request from one with the same numbers. It is only ever hashed."""
    as_released: dict[str, Any] = {}
    """The fields that release 1.0 read otherwise, with the values that it read. Only the row's id uses them."""
    position: int | None = None
    """Its place in the log that it was exported from."""


class Skip(Struct, frozen=True):
    """A row that is not imported. It is `bad` if it should have been, and not if there is nothing to learn."""

    line: int
    reason: str
    bad: bool = True
    example: str = ""


Item = Row | Skip
Document = tuple[int, Any]
"""A JSON value and the line that it starts on."""

FAILED = "the request failed"


def each(
    documents: Iterable[Document | Skip], shape: type[T], read: Callable[[int, T], Iterable[Item]]
) -> Iterator[Item]:
    """Give `read` every document that has the shape. One that has not is a bad row, never a crash."""
    for document in documents:
        if isinstance(document, Skip):
            yield document
            continue
        line, value = document
        try:
            yield from read(line, msgspec.convert(value, shape, strict=False))
        except (msgspec.ValidationError, InvalidInput, UnicodeError) as error:
            yield Skip(line, describe(error))


def describe(error: Exception) -> str:
    return (
        "text must be valid UTF-8" if isinstance(error, UnicodeError) else str(error).replace("`", "").replace("$.", "")
    )


def output_tokens(completion: int | None, reasoning: int | None) -> int | None:
    """Some stacks leave reasoning out of the completion count, which shows when it is the larger."""
    return completion + reasoning if completion is not None and reasoning and reasoning > completion else completion


def has_keys(value: object, *keys: str) -> bool:
    return isinstance(value, dict) and all(key in value for key in keys)
