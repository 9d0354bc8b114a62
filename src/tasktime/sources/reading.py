"""Recognising a file's format by its content, and reading it."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import IO

from tasktime.domain.errors import InvalidInput
from tasktime.sources.formats import (
    comfyui,
    delimited,
    json_table,
    litellm,
    llamacpp,
    llamacpp_log,
    ollama,
    otlp,
    vllm,
    vllm_benchmark,
)
from tasktime.sources.json_documents import documents
from tasktime.sources.rows import Document, Item, Skip
from tasktime.sources.table.rows import TableOptions
from tasktime.sources.text import Text

# Earlier formats win: a llama.cpp response also looks like one of vLLM's.
JSON_FORMATS = {
    "ollama": ollama,
    "llamacpp": llamacpp,
    "litellm": litellm,
    "otlp": otlp,
    "comfyui": comfyui,
    "vllm-benchmark": vllm_benchmark,
    "vllm": vllm,
}
FORMATS = ("table", *JSON_FORMATS, "llamacpp-log")
_TABLE_SPELLINGS = ("csv", "tsv", "json", "jsonl")

_STARTS_JSON = re.compile(r'(?:data: ?)?\s*(?:\[\s*)?\{\s*(?:"|\}|$)|\[\s*\]\s*$')
_LINES_SURVEYED = 5
_DOCUMENTS_SURVEYED = 5000  # a stream has its timings in its last part
_LIST_KEYS = ("data", "rows", "records", "results", "samples", "items", "requests", "logs")


def read(
    file: IO[bytes], name: str | None, options: TableOptions, note: Callable[[str], None]
) -> tuple[str, Iterator[Item]]:
    """The format's name and the file's rows. A file that cannot be read at all raises `InvalidInput`."""
    name = "table" if name in _TABLE_SPELLINGS else name
    if name is not None and name not in FORMATS:
        raise InvalidInput("--format", f"must be one of {', '.join(FORMATS)}")
    text = Text(file)
    if not text.head.strip():
        raise InvalidInput("", "it is empty")
    # The first line of a rotated log may be the tail of a value.
    starts = [found.start() for found in islice(re.finditer(r"(?<![^\r\n])\s*\S", text.head), _LINES_SURVEYED)]
    is_json = any(_STARTS_JSON.match(text.head, start) for start in starts)
    if name is None and is_json and not options.columns:
        name = _json_format(islice(_documents(text), _DOCUMENTS_SURVEYED))
    if name == "llamacpp-log" or (name is None and llamacpp_log.recognises(text.head)):
        return "llamacpp-log", llamacpp_log.read(text.lines())
    if name in JSON_FORMATS:
        return name, JSON_FORMATS[name].read(_documents(text))
    if is_json:
        return "table", json_table.read(_documents(text), options, note)
    return "table", delimited.read(text, options, note)


def _json_format(found: Iterable[Document | Skip]) -> str | None:
    seen = set()
    for document in found:
        if not isinstance(document, Skip):
            seen |= {name for name, reader in JSON_FORMATS.items() if reader.recognises(document[1])}
            if seen - {"vllm"}:
                break
    return next((name for name in JSON_FORMATS if name in seen), None)


def _documents(text: Text) -> Iterator[Document | Skip]:
    return chain.from_iterable(map(_unwrapped, documents(text.lines())))


def _unwrapped(document: Document | Skip) -> Iterable[Document | Skip]:
    """APIs wrap their rows as `{"data": […]}`."""
    if not isinstance(document, Skip) and isinstance(value := document[1], dict):
        for key in _LIST_KEYS:
            rows = value.get(key)
            if (
                isinstance(rows, list)
                and rows
                and all(isinstance(row, dict) for row in rows)
                and not {"ttfts", "usage"} & value.keys()
            ):
                return [(document[0], row) for row in rows]
    return [document]
