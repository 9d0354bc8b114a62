"""JSON objects from a stream: JSON Lines, one after another, the items of an array, or server-sent events."""

import json
import re
from collections.abc import Iterator

from tasktime.domain.errors import InvalidInput
from tasktime.sources.rows import Document, Skip
from tasktime.sources.text import MAX_LINE

# The brackets and commas of an outer array are passed over like spaces, so a long one streams.
_BETWEEN = re.compile(r"(?:data: ?\[DONE\]|data:|event:[^\r\n]*|[\s,\[\]\x00\x1a\x1e])*")
_CHUNK = 1 << 16
_decode = json.JSONDecoder().raw_decode


def documents(lines: Iterator[str]) -> Iterator[Document | Skip]:
    """Text that is not JSON is one bad row, and reading goes on at the next line that could start a value."""
    text, at, line, ended = "", 0, 1, False
    indent: int | None = None  # while looking for a fresh start: the indent of the value that broke

    def more() -> bool:
        """Read whole lines, at least as much again as is pending, so that a long value is parsed few times."""
        nonlocal text, at, ended
        start = text.rfind("\n", 0, at) + 1
        parts, wanted = [text[start:]], max(_CHUNK, len(text) - at)
        if wanted > MAX_LINE:
            raise InvalidInput("", f"line {line}: one JSON value is larger than {MAX_LINE >> 20} MiB")
        while wanted > 0 and (part := next(lines, None)) is not None:
            parts.append(part.rstrip("\r\n") + "\n")
            wanted -= len(part)
        text, at, ended = "".join(parts), at - start, len(parts) == 1
        return not ended

    while True:
        start = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        at = start
        if at == len(text):
            if more():
                continue
            return
        if indent is not None and not (text[at] == "{" and _indent(text, at) <= indent):
            at = text.index("\n", at)
            continue
        try:
            if text[at] != "{":
                raise json.JSONDecodeError("expecting an object", text, at)
            value, end = _decode(text, at)
        except (ValueError, RecursionError) as error:
            unfinished = isinstance(error, json.JSONDecodeError) and not text[error.pos :].strip()
            if unfinished and not ended and more():
                continue
            cause = error.msg.removesuffix(" at").lower() if isinstance(error, json.JSONDecodeError) else "too big"
            fault = line + text.count("\n", at, getattr(error, "pos", at))
            where = f"at line {fault}" if fault > line + 1 and not unfinished else ""
            yield Skip(line, f"not valid JSON ({'cut short' if unfinished else cause})", example=where)
            indent, at = _indent(text, at), text.index("\n", at)
            continue
        indent = None
        yield line, value
        line += text.count("\n", at, end)
        at = end


def _indent(text: str, at: int) -> int:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return len(line) - len(line.lstrip())
