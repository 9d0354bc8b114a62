"""From a table's cells to a row in our vocabulary."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from cachetools import FIFOCache
from msgspec import Struct

from tasktime.codec.vocabulary import QUALIFIED, SAMPLE_FIELDS, WORKLOAD_FIELDS
from tasktime.domain.conditions import LEAST_LOAD_SECONDS
from tasktime.domain.errors import InvalidInput
from tasktime.domain.workload import FIELDS
from tasktime.sources.row_ids import was_read
from tasktime.sources.rows import FAILED, Item, Row, Skip
from tasktime.sources.table import cells
from tasktime.sources.table.cells import Locale, Unreadable
from tasktime.sources.table.columns import ANY_MOMENT, DETAILS, POSITION, Column, match
from tasktime.sources.table.fields import BadCell, CellReader, type_of
from tasktime.sources.table.streams import StreamColumns
from tasktime.sources.values import cached_part, load_fields, output_tokens, plain
from tasktime.task_types.registry import TaskTypes

_UNREAD_LISTED, _SHAPES_KEPT = 12, 100
_FLAT_FIELDS = SAMPLE_FIELDS.keys() - QUALIFIED.keys()
_NO_ERROR = {"[]", "{}", "0", "false", "no", "ok", "200"}
_ALWAYS_GAVE_WAY = ("gpu_name", "gpu_vram", "worker")
"""Under an alias these lose to the `endpoints` setting too, and in release 1.0 they alone lost to a flag."""


class TableOptions(Struct, frozen=True):
    task_types: TaskTypes
    columns: Mapping[str, str] = {}
    decimal_mark: str | None = None
    given: Mapping[str, Any] = {}
    """The fields that flags give."""
    is_traffic: bool = False
    """Only arrivals are wanted, so rows need no duration and their times may count from any start."""


class Header:
    """Reads the rows under one set of titles."""

    def __init__(self, titles: Sequence[str], options: TableOptions, locale: Locale) -> None:
        self.titles, self.locale, self._task_types, self._given = titles, locale, options.task_types, options.given
        self.columns = match(titles, options.columns, options.task_types.sizes)
        duration = self.columns.get("duration_seconds")
        has_span = "started_at" in self.columns and "finished_at" in self.columns
        if duration and duration.unit is None and has_span:
            del self.columns["duration_seconds"]
        self.has_duration = bool(duration) or has_span or options.is_traffic
        locale.has_any_origin = options.is_traffic
        self._exported = POSITION in self.columns
        end = self.columns.get("finished_at")
        self._end_gives_start = bool(end and not self._exported and not plain(end.title).startswith(ANY_MOMENT))
        self._likeliest = FIFOCache[tuple[str, ...], str](_SHAPES_KEPT)
        self._reader = CellReader(locale, exported=self._exported)

        found = list(self.columns.values())
        # A title that is empty or `Unnamed` marks a row number, which changes when a table is filtered.
        named = {index for index, title in enumerate(titles) if plain(title) not in ("", "unnamed0")}
        self._stream = StreamColumns(titles, found, self._reader)
        self._unread = sorted(named - {column.index for column in found} - {self._stream.waits_index})
        self._identity = sorted(named - {column.index for column in found if was_read(column.field)})
        found = [column for column in found if column.is_size or column.field not in QUALIFIED]
        self._overruled = [column for column in found if column.is_alias and column.field in self._given]
        self._details = [c for c in found if c.is_alias and c.field in DETAILS and c not in self._overruled]
        self._status = [self.columns[field] for field in ("status", "error") if field in self.columns]
        self._sizes = [column for column in found if column.field in self._task_types.sizes]
        self._rest = [c for c in found if c not in (*self._status, *self._sizes, *self._overruled, *self._details)]

    @cached_property
    def notes(self) -> list[str]:
        """What was assumed, for the summary."""
        aliases = [
            f"{c.title.strip()!r} as {c.field}{' (converted)' if c.unit not in (None, 1) else ''}"
            for c in self.columns.values()
            if c.is_alias and c not in (*self._overruled, *self._stream.without_unit)
        ]
        notes = [f"columns are read by their likely meaning: {', '.join(aliases)}"] if aliases else []
        notes += [f"the {c.field} that you gave is used, not the column {c.title.strip()!r}" for c in self._overruled]
        notes += self._stream.notes
        if unread := [self.titles[index].strip()[:30] for index in self._unread]:
            listed = ", ".join(unread[:_UNREAD_LISTED]) + ", …" * (len(unread) > _UNREAD_LISTED)
            notes.append(f"these columns are not read (--column names one): {listed}")
        likely = self._task_types.likeliest(self.columns).name
        if "task_type" not in {*self.columns, *self._given} and likely != "llm":
            notes.append(f"the columns suggest {likely} tasks, unless --task-type says otherwise")
        has_input = not self.columns.keys().isdisjoint({"input_tokens", "text_input_bytes", "task_args"})
        if "completion_tokens" in self.columns and not has_input:
            notes.append("no column gives the input size, so it counts as 0; name one with --column input_tokens=…")
        return notes

    def check(self, options: TableOptions) -> None:
        """Refuse a header under which no row could be read."""
        titles = ", ".join(title.strip()[:40] for title in self.titles[:40])
        for ours, theirs in options.columns.items():
            if theirs and plain(theirs) not in map(plain, self.titles):
                raise InvalidInput("", f"--column {ours}={theirs} names no column; there are: {titles}")
        if not self.has_duration:
            ways = "--column duration_seconds=NAME or --column duration_ms=NAME"
            raise InvalidInput("", f"no column gives the duration; name it with {ways}. There are: {titles}")
        work = {*options.task_types.sizes, "task_args"} - {"input_tokens", "max_new_tokens"}
        typed = "task_type" in self.columns or options.given.get("task_type", "llm") not in FIELDS
        if not typed and work.isdisjoint({*self.columns, *options.given}):
            ways = "--column completion_tokens=NAME, or --column steps=NAME for images, or give --task-type"
            raise InvalidInput("", f"no column gives the amount of work; name it with {ways}. There are: {titles}")

    def read(self, line: int, row: Sequence[Any]) -> Item:
        try:
            fields = self._reader.values(self._status, row)
            if "status" not in fields and str(error_text := fields.get("error", "[]")).lower() not in _NO_ERROR:
                fields["status"] = "timeout" if str(error_text).lower() in ("timeout", "408", "504") else "failed"
            if fields.get("status") == "failed":  # such a row may lack everything else
                return Skip(line, FAILED, bad=False)
            fields |= self._reader.values(self._rest, row)
            stated = self._task_types.meant_by(fields.get("task_type"))
            task_type = stated or self._given.get("task_type") or self._likeliest_type(row)
            sizes = self._size_columns(task_type)
            fields |= self._reader.values((column for column in sizes if column not in self._overruled), row)
        except BadCell as bad:
            return Skip(line, bad.reason, example=bad.example)
        self._complete_times(fields, row)
        if "reasoning_tokens" in fields:
            fields["completion_tokens"] = output_tokens(fields.get("completion_tokens"), fields.pop("reasoning_tokens"))
        guesses = {"task_type": task_type}
        for field in _ALWAYS_GAVE_WAY:
            if field in fields and self.columns[field].is_alias:
                guesses[field] = fields.pop(field)
        overruled = [c for c in self._overruled if c in sizes or c.field in ("model", "model_switched")]
        as_released = {"model_switched": fields.get("model_switched")} | self._reader.readable_values(overruled, row)
        self._add_details(fields, row)
        identity = [row[index] for index in self._identity] or None
        position = fields.pop(POSITION, None)
        outcome = self._stream.outcome(row, fields, sizes)
        return Row(line, fields, guesses, identity=identity, position=position, outcome=outcome).once_read_with(
            **as_released
        )

    def members(self, row: Sequence[Any]) -> dict[str, Any]:
        """The cells that are not empty, by title, with counts and times read as this table writes them."""
        found = {title.strip(): cell for title, cell in zip(self.titles, row, strict=False)}
        for column in (*self.columns.values(), *self._output_began):
            if type_of(column) in ("count", "time"):
                with suppress(Unreadable):
                    found[column.title.strip()] = self._reader.value(column, row[column.index])
        stripped = {title: cells.tidied(cell) for title, cell in found.items()}
        return {title: cell for title, cell in stripped.items() if not cells.is_empty(cell)}

    @cached_property
    def _output_began(self) -> list[Column]:
        """The `completionStartTime` of LiteLLM and Langfuse, which is written as their start is."""
        found = (index for index, title in enumerate(self.titles) if plain(title) == "completionstarttime")
        return [Column(index, self.titles[index], "started_at", is_alias=True) for index in found]

    def _complete_times(self, fields: dict[str, Any], row: Sequence[Any]) -> None:
        """A start is given only where it is known well enough to show which rows overlap."""
        started, ended, seconds = (fields.get(name) for name in ("started_at", "finished_at", "duration_seconds"))
        if started is not None and ended is not None:
            fields.setdefault("duration_seconds", round(ended - started, 6))
        elif started is not None and seconds is not None:
            fields["finished_at"] = started + seconds
        elif ended is None or seconds is None or not self._end_gives_start:
            return
        elif ended >= seconds:
            fields["started_at"] = ended - seconds
        if cells.lacks_seconds(row[self.columns["finished_at" if started is None else "started_at"].index]):
            fields.pop("started_at", None)

    def _add_details(self, fields: dict[str, Any], row: Sequence[Any]) -> None:
        """A column that only seems to give a part of the prompt or of the duration is used where it can be one."""
        found, seconds = self._reader.readable_values(self._details, row), fields.get("duration_seconds", 0)
        if "cached_tokens" in found:
            fields["cached_tokens"] = cached_part(found.pop("cached_tokens"), fields.get("input_tokens"))
        if 0 <= (load := found.pop("load_seconds", -1)) <= seconds - fields.get("wait_seconds", 0):
            fields["load_seconds"] = load_fields(load, seconds)["load_seconds"]
        if 0 <= (wait := found.pop("wait_seconds", -1)) <= seconds - fields.get("load_seconds", 0):
            fields["wait_seconds"] = wait
        fields |= {name: part for name, part in found.items() if 0 <= part <= seconds}
        if "load_seconds" in fields and not self._exported and "model_switched" not in self._given:
            fields.setdefault("model_switched", fields["load_seconds"] > LEAST_LOAD_SECONDS)

    def _likeliest_type(self, row: Sequence[Any]) -> str:
        filled = tuple([column.field for column in self._sizes if not cells.is_empty(row[column.index])])
        if filled not in self._likeliest:
            sizes = dict.fromkeys([*filled, *self._given.keys() - WORKLOAD_FIELDS.keys()])
            self._likeliest[filled] = self._task_types.likeliest(sizes).name
        return self._likeliest[filled]

    def _size_columns(self, task_type: str) -> list[Column]:
        """Another type's size is left unread, as an LLM's `batch_size` is, unless it has the name of a field."""
        own = self._task_types[task_type].sizes if task_type in self._task_types else ()
        return [c for c in self._sizes if c.field in own or (c.field in _FLAT_FIELDS and not c.is_alias)]
