"""Results of `vllm bench serve --save-detailed`, and of SGLang's `bench_serving --output-details`, its offshoot."""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from msgspec import Struct

from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each
from tasktime.sources.values import cached_part, has_keys, silences


class ServerInfo(Struct):
    served_model_name: str | None = None


class Results(Struct):
    date: str = ""
    """When the results were saved, which is just after the last request ended."""
    model_id: str | None = None
    server_info: ServerInfo | None = None
    total_output_tokens_retokenized: Any = None
    """Only SGLang's has this."""
    ttfts: list[float] | None = None
    itls: list[list[float]] = []
    input_lens: list[int] = []
    output_lens: list[int] = []
    errors: list[str | None] = []
    cached_tokens: list[int | None] = []
    start_times: list[float] = []
    """On a clock with no fixed origin."""


def recognises(value: object) -> bool:
    return has_keys(value, "ttfts", "itls") or has_keys(value, "completed", "total_output_tokens")


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, Results, _rows)


def _rows(line: int, results: Results) -> Iterator[Item]:
    if results.ttfts is None:
        flag = "--save-detailed" if results.total_output_tokens_retokenized is None else "--output-details"
        yield Skip(line, f"a benchmark summary with no per-request data; run it again with {flag}")
        return
    required = {len(results.itls), len(results.input_lens), len(results.output_lens)}
    optional = {len(results.errors), len(results.cached_tokens), len(results.start_times)}
    if required | (optional - {0}) != {len(results.ttfts)}:
        yield Skip(line, "ttfts, itls, input_lens, output_lens and the other lists of requests must be equally long")
        return
    durations = [first_token + sum(gaps) for first_token, gaps in zip(results.ttfts, results.itls, strict=True)]
    saved_at = _saved_at(results.date)
    last_end = max(map(sum, zip(results.start_times, durations, strict=False)), default=0)
    origin = (saved_at or time.time()) - last_end
    guesses = {"model": results.server_info and results.server_info.served_model_name}
    for index, seconds in enumerate(durations):
        size, length = results.input_lens[index], results.output_lens[index]
        if (results.errors and results.errors[index]) or not (results.ttfts[index] or length):
            yield Skip(line, FAILED, bad=False)
            continue
        started = origin + results.start_times[index] if results.start_times else None
        fields = {
            "model": results.model_id,
            "duration_seconds": seconds,
            "input_tokens": size,
            "cached_tokens": cached_part(results.cached_tokens[index], size) if results.cached_tokens else None,
            "completion_tokens": length,
            "model_switched": False,
            "started_at": started,
            "finished_at": saved_at if started is None else started + seconds,
        }
        outcome = silences(seconds, results.ttfts[index], _longest_gap(results.itls[index]))
        yield Row(line, fields, guesses, outcome=outcome).once_read_with(finished_at=saved_at)


def _longest_gap(gaps: list[float]) -> float | None:
    """SGLang shares a chunk's wait equally among its tokens. Separate waits are equal only if they were rounded."""
    return max((gap if gap == round(gap, 6) else sum(equal) for gap, equal in groupby(gaps)), default=None)


def _saved_at(date: str) -> float | None:
    try:
        return datetime.strptime(date, "%Y%m%d-%H%M%S").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
