"""Results of `vllm bench serve --save-result --save-detailed`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each, has_keys


class Results(Struct):
    date: str = ""
    model_id: str | None = None
    ttfts: list[float] | None = None
    itls: list[list[float]] = []
    input_lens: list[int] = []
    output_lens: list[int] = []
    errors: list[str | None] = []


def recognises(value: object) -> bool:
    return has_keys(value, "ttfts", "itls") or has_keys(value, "completed", "total_output_tokens")


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, Results, _rows)


def _rows(line: int, results: Results) -> Iterator[Item]:
    if results.ttfts is None:
        yield Skip(line, "a vLLM benchmark summary with no per-request data; run it again with --save-detailed")
        return
    columns = results.ttfts, results.itls, results.input_lens, results.output_lens
    errors = results.errors or [None] * len(results.ttfts)
    if {len(results.ttfts), len(results.itls), len(results.input_lens), len(results.output_lens)} != {len(errors)}:
        yield Skip(line, "ttfts, itls, input_lens, output_lens and errors must be equally long")
        return
    saved_at = None
    with suppress(ValueError):
        saved_at = datetime.strptime(results.date, "%Y%m%d-%H%M%S").isoformat()
    for first_token, gaps, size, length, error in zip(*columns, errors, strict=True):
        if error or not (first_token or length):
            yield Skip(line, FAILED, bad=False)
            continue
        fields = {
            "model": results.model_id,
            "duration_seconds": first_token + sum(gaps),
            "input_tokens": size,
            "completion_tokens": length,
            "model_switched": False,
            "finished_at": saved_at,
        }
        yield Row(line, fields)
