"""Addresses of pages, relative to the service's root, and the steps through a long list."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from tasktime.codec.flat import gpu_fields, model_fields
from tasktime.domain.identity import Gpu, Model


def link(path: str, query: Mapping[str, object] | None = None, /, **changes: object) -> str:
    """A parameter that is `None`, empty or 0 is left out."""
    parameters = {name: value for name, value in {**(query or {}), **changes}.items() if value}
    return f"{path}?{urlencode(parameters)}" if parameters else path


def record_link(task_type: str, gpu: Gpu, model: Model, back: Mapping[str, str] | None = None) -> str:
    """`back` is the query of the list that the link stands in."""
    return link("record", {"task_type": task_type, **gpu_fields(gpu), **model_fields(model), **(back or {})})


class Pager(NamedTuple):
    """One page of a long list."""

    path: str
    query: Mapping[str, str]
    offset: int
    limit: int
    total: int

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.limit)

    @property
    def is_past_the_end(self) -> bool:
        return self.offset >= self.total > 0

    @property
    def steps(self) -> dict[str, str | None]:
        """The address of each neighbouring page, or `None` where there is no such page."""
        last = max(self.total - 1, 0) // self.limit * self.limit
        more = self.span.stop < self.total
        offsets = {
            "First": 0 if self.offset else None,
            "Previous": min(max(self.offset - self.limit, 0), last) if self.offset else None,
            "Next": self.span.stop if more else None,
            "Last": last if more or self.is_past_the_end else None,
        }
        return {name: None if at is None else link(self.path, self.query, offset=at) for name, at in offsets.items()}
