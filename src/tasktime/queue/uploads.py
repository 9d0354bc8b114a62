"""What is kept of a worker's score and result: a hash and a count."""

import hashlib
import json
import re
from typing import Self

import msgspec
from msgspec import Struct

from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput

_LENIENT_BYTES = 2_000_000


class _Usage(Struct):
    completion_tokens: int | float


class _Result(Struct):
    usage: _Usage


class Upload(Struct, frozen=True):
    sha256: str
    completion_tokens: int | None
    """`None` where the result has no usable `usage.completion_tokens`."""

    @classmethod
    def of(cls, content: bytes) -> Self:
        try:
            tokens = checks.count("completion_tokens", _completion_tokens(content))
        except (ValueError, LookupError, TypeError, RecursionError):
            tokens = None
        return cls(hashlib.sha256(content).hexdigest(), tokens)


def _completion_tokens(content: bytes) -> object:
    """Python's parser takes more than JSON, such as NaN, but it builds every value, so it gets only small results."""
    if len(content) <= _LENIENT_BYTES:
        return json.loads(content)["usage"]["completion_tokens"]
    return msgspec.json.decode(content, type=_Result).usage.completion_tokens


def read_score(value: object) -> str:
    """Lowercase hex without its `0x`."""
    digits = checks.name("score", value).lower().removeprefix("0x")
    if not re.fullmatch("[0-9a-f]+", digits):
        raise InvalidInput("score", "must be hexadecimal; for an LLM task, the SHA-256 of its result")
    return digits
