"""JSON objects from a stream: JSON Lines, one after another, the items of an array, or server-sent events."""

import json
import re
import sys
from collections import deque
from collections.abc import Iterator

from tasktime.domain.errors import InvalidInput
from tasktime.sources.rows import Document, Skip

MOST_MEMORY = 500 << 20
"""What one object may take once it is parsed, judged beforehand from its text."""
_BYTES_EACH = {",": 32, ":": 48, "[": 256, "{": 256}
"""A list takes less than this, but millions of them are slow to build."""

# The brackets and commas of an outer array are passed over like spaces, so a long one streams.
_BETWEEN = re.compile(r"(?:data: ?\[DONE\]|data:|event:[^\n]*|[\s,\[\]\x00\x1a\x1e\ufeff]++)*+")
_LINE_WITH_OBJECT = re.compile(r"\n([ \t]*+)(?:data:|[ \t,\[\]\x00\x1a\x1e\ufeff])*+\{")
_ONE_LINE_LEFT = re.compile(r"[^\n]*+\Z|\s*+\Z")
_PIECE = 1 << 17
_DEEPEST_INDENT = 256
_decode = json.JSONDecoder().raw_decode


def documents(blocks: Iterator[str]) -> Iterator[Document | Skip]:
    """Text that is not JSON is one bad row, and reading goes on at the next line that could start a value."""
    window = _Window(blocks)
    while window.find_value():
        try:
            if window.text[window.at] != "{":
                raise json.JSONDecodeError("expecting an object", "", 0)
            value, end = _decode(window.text, window.at)
        except json.JSONDecodeError as error:
            fault = max(error.pos, window.at)
            unfinished = fault > window.at and bool(_ONE_LINE_LEFT.match(window.text, fault))
            if unfinished and window.extend():
                continue
            yield _bad_row(window, error.msg, fault)
            window.pass_over_value()
        except (ValueError, RecursionError):
            yield Skip(window.line, "not valid JSON (too big)")
            window.pass_over_value()
        else:
            yield window.line, value
            window.move_to(end)


class _Window:
    """The part of the text that is in memory, and the place in it."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self.text, self.at, self.line = "", 0, 1
        self._blocks, self._put_back = blocks, deque[str]()

    def move_to(self, at: int) -> None:
        self.line += self.text.count("\n", self.at, at)
        self.at = at

    def find_value(self) -> bool:
        while True:
            self.move_to(_BETWEEN.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text):
                return True
            if not self.extend():
                return False

    def extend(self) -> bool:
        """Read several times as much as is pending, so that a long value is parsed few times."""
        start = max(self.at - _DEEPEST_INDENT, 0)
        parts, wanted = [self.text[start:]], 3 * (len(self.text) - self.at) + 1
        memory = _Memory()
        memory.add(parts[0])
        while wanted > 0 and memory.fits and (part := self._next_block()):
            parts.append(part)
            wanted -= len(part)
            memory.add(part)
        if len(parts) == 1 and not memory.fits:
            problem = f"one JSON object would take over {MOST_MEMORY >> 20} MiB of memory"
            raise InvalidInput("", f"line {self.line}: {problem}; save its rows as JSON Lines or as a plain array")
        if len(parts) > 1:
            self.text, self.at = "".join(parts), self.at - start
        return len(parts) > 1

    def pass_over_value(self) -> None:
        """Go to the next line that starts an object and is indented no further than the broken one."""
        line = self.text[max(self.at - _DEEPEST_INDENT, 0) : self.at].rpartition("\n")[2]
        indent = len(line) - len(line.lstrip())
        self._shrink()
        while True:
            for found in _LINE_WITH_OBJECT.finditer(self.text, self.at):
                if len(found[1]) <= indent:
                    self.move_to(found.end() - 1)
                    return
            self.move_to(max(len(self.text) - _DEEPEST_INDENT, self.at))
            if not self.extend():
                self.move_to(len(self.text))
                return

    def _shrink(self) -> None:
        """Each syntax error costs a pass over the window, so a large one is taken apart again."""
        if len(self.text) > 4 * _PIECE:
            starts = range(self.at, len(self.text), _PIECE)
            self._put_back.extendleft(self.text[start : start + _PIECE] for start in reversed(starts))
            self.text, self.at = "", 0

    def _next_block(self) -> str:
        return self._put_back.popleft() if self._put_back else next(self._blocks, "")


class _Memory:
    """What some text will take. It is held twice: while it is joined, and then beside the strings parsed from it."""

    def __init__(self) -> None:
        self._characters, self._width, self._structure = 0, 1, 0

    def add(self, text: str) -> None:
        self._characters += len(text)
        if not text.isascii():  # one emoji makes every character that it is joined to take four bytes
            self._width = max(self._width, min(sys.getsizeof(text) // len(text), 4))
        self._structure += sum(cost * text.count(mark) for mark, cost in _BYTES_EACH.items())

    @property
    def fits(self) -> bool:
        return 2 * self._width * self._characters + self._structure <= MOST_MEMORY


def _bad_row(window: _Window, message: str, fault: int) -> Skip:
    if message.startswith("Unterminated") or not window.text[fault : fault + _PIECE].strip():
        return Skip(window.line, "not valid JSON (cut short)")
    line = window.line + window.text.count("\n", window.at, fault)
    cause = message.removesuffix(" at").lower()
    return Skip(window.line, f"not valid JSON ({cause})", example=f"at line {line}" if line > window.line + 1 else "")
