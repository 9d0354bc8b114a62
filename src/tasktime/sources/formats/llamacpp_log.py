"""The log of llama.cpp's server. Line prefixes vary by version and by logger, so only the phrases are matched."""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from cachetools import FIFOCache
from msgspec import Struct

from tasktime.domain.errors import InvalidInput
from tasktime.sources.log_clock import LogClock
from tasktime.sources.rows import ErrorBudget, Item, Row, Skip
from tasktime.sources.text import Text
from tasktime.sources.values import optional_number, silences

_PHRASE = re.compile(
    "eval time|total time|print_timing|new prompt|stop processing|loading model|model loaded|loaded meta| on port "
)
_PHASE = re.compile(r"(prompt )?eval time\s*=\s*(\S+) ms\s*/\s*(\d{1,18}) (?:tokens|runs)")
_TOTAL = re.compile(r"total time\s*=\s*(\d{1,15}(?:[.,]\d+)?) ms")
_PROMPT = re.compile(r"new prompt,.*(?:task\.n_tokens|n_prompt_tokens) = (\d{1,18})")
_RELEASE = re.compile(r"stop processing: n_(?:tokens|past) = (\d{1,18}), truncated = (\d)")
_LOADING = re.compile(r"loading model '([^']+)'")
_METADATA = re.compile(r"loaded meta data with .{1,80}? from (.{1,1000}?\.gguf)")
_ROUTED = re.compile(r"(?:instance with name=|request to model )(\S+) on port (\d{2,5})")
_SLOT = re.compile(r"id\s+(\d+) \| task (\d+)")
_PORT = re.compile(r"(?<!\S)\[\s*(\d{2,5})\]")
_PROCESS = re.compile(r"\w\[(\d+)\]:|^(\S+)\s+\| ")  # as the journal and Docker Compose name it

_WAITED_WITHIN_SECONDS = 0.5
"""A request that starts this soon after its model was loaded has waited for the load."""
_KEPT, _MOST_UNREAD_LINES = 1000, 200_000


class _Line(NamedTuple):
    number: int
    text: str
    at: float | None
    process: str
    port: str
    """A router starts a server for each model, and repeats that server's lines behind its port."""


class _Request(Struct):
    prompt_tokens: int | None = None
    evaluated: int | None = None
    generated: int | None = None
    prompt_ms: float | None = None


class _Ended(Struct, kw_only=True):
    line: _Line
    task: str
    request: _Request
    seconds: float
    model: str | None
    released_model: str | None
    load_seconds: float | None

    @property
    def timings(self) -> object:
        return self.task, self.request.evaluated, self.request.generated, self.seconds


class _Server(Struct):
    """What is known of one server process."""

    model: str | None = None
    announced: bool = False
    loading_since: float | None = None
    loaded_at: float | None = None
    task: str = ""
    """The slot and task last named. Some versions print the timings on lines of their own, after those."""
    ended: _Ended | None = None
    """It waits for the line that releases its slot, which shows how long its prompt was."""

    def note_model(self, text: str) -> None:
        if found := _LOADING.search(text):
            self.model, self.announced = _file_name(found[1]), True
        elif not self.announced and (found := _METADATA.search(text)):  # else it may be a draft model
            self.model = _file_name(found[1])


def recognises(head: str) -> bool:
    return any(pattern.search(head) for pattern in (_PHASE, _METADATA)) or "load_model: loading model" in head


def read(text: Text) -> Iterator[Item]:
    """A log that shows only uptimes is taken to end now."""
    clock = LogClock()
    last = max((line.at or 0.0 for line in _lines(text, clock)), default=0.0)
    lines = _lines(text, LogClock(0.0 if clock.has_dates else time.time() - last))
    for ended in _without_repeats(_Log().requests(lines)):
        yield ended if isinstance(ended, Skip) else _row(ended)


def _lines(text: Text, clock: LogClock) -> Iterator[_Line]:
    """A line that names no process continues the message before it."""
    process, budget = "", ErrorBudget(_MOST_UNREAD_LINES)
    for number, line in text.lines_with(_PHRASE):
        is_routers = bool(_ROUTED.search(line))
        if is_routers or _TOTAL.search(line):
            budget.earn()
        elif not budget.spend():
            raise InvalidInput("", f"line {number}: over {_MOST_UNREAD_LINES:,} lines of timings belong to no request")
        prefix = line[: found.start()] if (found := _PHRASE.search(line)) else ""
        process = found[1] or found[2] if (found := _PROCESS.search(prefix)) else process
        port = found[1] if (found := _PORT.search(prefix)) else ""
        at = clock.read(prefix, (process, "router" if is_routers else port))
        yield _Line(number, line, at, process, port)


class _Log:
    def __init__(self) -> None:
        self._servers = FIFOCache[tuple[str, str], _Server](_KEPT)
        self._as_released = FIFOCache[str, _Server](_KEPT)
        self._requests = FIFOCache[tuple[str, str, str], _Request](10 * _KEPT)

    def requests(self, lines: Iterator[_Line]) -> Iterator[_Ended | Skip]:
        for line in lines:
            yield from self._take(line)
        yield from (server.ended for server in self._servers.values() if server.ended)

    def _take(self, line: _Line) -> Iterator[_Ended | Skip]:
        server = self._servers.setdefault((line.process, line.port), _Server())
        # Release 1.0 saw a port only at the very start of a line, and its ids hold the model that it found.
        as_released = self._as_released.setdefault(line.port if _PORT.match(line.text) else "", _Server())
        if found := _SLOT.search(line.text):
            server.task = f"{found[1]} {found[2]}"
        key = line.process, line.port, server.task
        if found := _PHASE.search(line.text):
            request = self._requests.setdefault(key, _Request())
            if found[1]:
                request.evaluated, request.generated = int(found[3]), None
                request.prompt_ms = optional_number(found[2].replace(",", "."))
            else:
                request.generated = int(found[3])
        elif found := _TOTAL.search(line.text):
            if server.ended:
                yield server.ended
            request, seconds = self._requests.pop(key, _Request()), float(found[1].replace(",", ".")) / 1000
            server.ended = _end(line, server, request, seconds, as_released.model)
            if server.ended is None:
                yield Skip(line.number, "a total time without its prompt eval and eval lines")
        elif found := _PROMPT.search(line.text):
            self._requests[key] = _Request(prompt_tokens=int(found[1]))
        elif found := _RELEASE.search(line.text):
            if server.ended and server.ended.task == server.task:
                _note_release(server.ended.request, int(found[1]), truncated=found[2] != "0")
                yield server.ended
                server.ended = None
        elif found := _ROUTED.search(line.text):
            routed = self._servers.setdefault((line.process, found[2]), _Server())
            routed.model = routed.model or found[1]
        else:
            as_released.note_model(line.text)
            _note_load(server, line)


def _note_load(server: _Server, line: _Line) -> None:
    server.note_model(line.text)
    if _LOADING.search(line.text):
        server.loading_since, server.loaded_at = line.at, None
    elif "model loaded" in line.text:
        server.loaded_at = line.at


def _note_release(request: _Request, held: int, *, truncated: bool) -> None:
    """The slot holds the prompt and all that was generated but the last token."""
    if request.prompt_tokens is None and request.generated and not truncated:
        request.prompt_tokens = held - request.generated + 1


def _end(line: _Line, server: _Server, request: _Request, seconds: float, released_model: str | None) -> _Ended | None:
    if request.evaluated is None or request.generated is None:
        return None
    load = None
    if line.at and server.loading_since and server.loaded_at:
        if line.at - seconds - server.loaded_at < _WAITED_WITHIN_SECONDS and server.loaded_at > server.loading_since:
            load = round(server.loaded_at - server.loading_since, 6)
        server.loaded_at = None
    return _Ended(
        line=line,
        task=server.task,
        request=request,
        seconds=seconds,
        model=server.model,
        released_model=released_model,
        load_seconds=load,
    )


def _without_repeats(found: Iterator[_Ended | Skip]) -> Iterator[_Ended | Skip]:
    """With `--log-file`, a router's servers write their lines there too. Only the router's copy names the port."""
    held: dict[int, _Ended] = {}
    routed = FIFOCache[object, None](_KEPT)
    for ended in found:
        if isinstance(ended, Skip):
            yield ended
        elif ended.line.port:
            routed[ended.timings] = None
            yield ended
        else:
            held[ended.line.number] = ended
            if len(held) > _KEPT // 2 and (oldest := held.pop(next(iter(held)))).timings not in routed:
                yield oldest
    yield from (ended for ended in held.values() if ended.timings not in routed)


def _row(ended: _Ended) -> Row:
    request, at, seconds = ended.request, ended.line.at, ended.seconds + (ended.load_seconds or 0)
    evaluated = request.evaluated or 0
    whole = request.prompt_tokens if (request.prompt_tokens or -1) >= evaluated else None
    fields = {
        "duration_seconds": seconds,
        "input_tokens": whole or evaluated,
        "cached_tokens": None if whole is None else whole - evaluated,
        "completion_tokens": request.generated,
        "model_switched": ended.load_seconds is not None,
        "load_seconds": ended.load_seconds,
        "started_at": at and at - seconds,
        "finished_at": at,
    }
    released = {"duration_seconds": ended.seconds, "input_tokens": evaluated, "completion_tokens": request.generated}
    as_released = Row(ended.line.number, released | {"model_switched": False}, {"model": ended.released_model})
    outcome = silences(seconds, request.prompt_ms and (ended.load_seconds or 0) + request.prompt_ms / 1000)
    return Row(ended.line.number, fields, {"model": ended.model}, as_released=as_released, outcome=outcome)


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]
