"""Counting one model call once, when several nested spans report its usage."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator

from msgspec import Struct

SPANS_KEPT = 50_000
_DEEPEST = 64  # also ends a cycle


class _Node(Struct, gc=False):
    parent: str | None = None
    covered: bool = False
    """A span below this one reports usage."""
    counted: object = None
    """The usage under which this span was counted."""


class SpanTree:
    """The innermost span counts, being nearest to the GPU, unless an outer one came first and was counted."""

    def __init__(self) -> None:
        self._nodes = OrderedDict[str, _Node]()

    def link(self, span: str, parent: str | None) -> None:
        node = self._node(span)
        node.parent = parent or None
        if node.covered:  # its child came in an earlier request
            self.cover_ancestors([span])

    def cover_ancestors(self, spans: Iterable[str]) -> None:
        for span in spans:
            for ancestor in self._ancestors(span):
                ancestor.covered = True

    def counts(self, span: str, usage: object) -> bool:
        node = self._node(span)
        if node.counted is None and (node.covered or any(a.counted == usage for a in self._ancestors(span))):
            return False
        node.counted = usage
        return True

    def _ancestors(self, span: str) -> Iterator[_Node]:
        node = self._node(span)
        for _ in range(_DEEPEST):
            if node.parent is None:
                return
            yield (node := self._node(node.parent))

    def _node(self, span: str) -> _Node:
        if span not in self._nodes:
            if len(self._nodes) >= SPANS_KEPT:
                self._nodes.popitem(last=False)
            self._nodes[span] = _Node()
        return self._nodes[span]
