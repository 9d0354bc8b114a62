"""From a table's cells to a row in our vocabulary."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from tasktime.codec.vocabulary import SAMPLE_FIELDS, WORKLOAD_FIELDS
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import DIGEST
from tasktime.domain.workload import FIELDS
from tasktime.sources.row_ids import was_read
from tasktime.sources.rows import FAILED, Item, Row, Skip, output_tokens
from tasktime.sources.table import cells
from tasktime.sources.table.cells import Locale, Unreadable
from tasktime.sources.table.columns import POSITION, Column, match, plain
from tasktime.task_types.registry import TaskTypes

_TYPES = {name: field.type for name, field in SAMPLE_FIELDS.items()}
_TYPES |= {"reasoning_tokens": "count", POSITION: "count", "error": "text"}
_UNREAD_LISTED = 12
_NO_ERROR = {"[]", "{}", "0", "false", "no", "ok", "200"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class TableOptions(Struct, frozen=True):
    task_types: TaskTypes
    columns: Mapping[str, str] = {}
    decimal_mark: str | None = None
    given: Mapping[str, Any] = {}
    """The fields that flags give."""


class _BadCell(Exception):
    def __init__(self, reason: str, example: str) -> None:
        self.reason, self.example = reason, example


class Header:
    """Reads the rows under one set of titles."""

    def __init__(self, titles: Sequence[str], options: TableOptions, locale: Locale) -> None:
        self.titles, self.locale, self._task_types = titles, locale, options.task_types
        self.columns = match(titles, options.columns, options.task_types.sizes)
        self._given = options.given
        duration = self.columns.get("duration_seconds")
        has_span = "started_at" in self.columns and "finished_at" in self.columns
        if duration and duration.unit is None and has_span:
            del self.columns["duration_seconds"]
        # A title that is empty or `Unnamed` marks a row number, which changes when a table is filtered.
        named = [index for index, title in enumerate(titles) if plain(title) not in ("", "unnamed0")]
        self._unread = [index for index in named if all(c.index != index for c in self.columns.values())]
        self._identity = [
            i for i in named if not any(c.index == i and was_read(c.field) for c in self.columns.values())
        ]
        self._exported = POSITION in self.columns
        self._outcome = [self.columns[field] for field in ("status", "error") if field in self.columns]
        self._sizes = [column for column in self.columns.values() if column.field in self._task_types.sizes]
        self._rest = [column for column in self.columns.values() if column not in self._outcome + self._sizes]
        self.has_duration = bool(duration) or has_span

    def notes(self) -> list[str]:
        """What was assumed, for the summary."""
        aliases = [
            f"{c.title.strip()!r} as {c.field}{' (converted)' if c.unit not in (None, 1) else ''}"
            for c in self.columns.values()
            if c.is_alias
        ]
        notes = [f"columns are read by their likely meaning: {', '.join(aliases)}"] if aliases else []
        if unread := [self.titles[index].strip()[:30] for index in self._unread]:
            listed = ", ".join(unread[:_UNREAD_LISTED]) + ", …" * (len(unread) > _UNREAD_LISTED)
            notes.append(f"these columns are not read (--column names one): {listed}")
        if (
            "task_type" not in {*self.columns, *self._given}
            and (likely := self._task_types.likeliest(self.columns).name) != "llm"
        ):
            notes.append(f"the columns suggest {likely} tasks, unless --task-type says otherwise")
        if (
            "completion_tokens" in self.columns
            and not {"input_tokens", "text_input_bytes", "task_args"} & self.columns.keys()
        ):
            notes.append("no column gives the input size, so it counts as 0; name one with --column input_tokens=…")
        return notes

    def cells_of(self, rows: Iterable[Sequence[str]], *types: str) -> list[str]:
        indexes = [column.index for column in self.columns.values() if _TYPES.get(column.field, "size") in types]
        return [row[index] for row in rows for index in indexes if index < len(row)]

    def read(self, line: int, row: Sequence[Any]) -> Item:
        try:
            fields = self._values(self._outcome, row)
            if "status" not in fields and str(error_text := fields.get("error", "[]")).lower() not in _NO_ERROR:
                fields["status"] = "timeout" if str(error_text).lower() in ("timeout", "408", "504") else "failed"
            if fields.get("status") == "failed":  # such a row may lack everything else
                return Skip(line, FAILED, bad=False)
            fields |= self._values(self._rest, row)
            task_type = fields.get("task_type") or self._given.get("task_type") or self._likeliest_type(row)
            fields |= self._values(self._size_columns(task_type), row)
        except _BadCell as bad:
            return Skip(line, bad.reason, example=bad.example)
        started, ended = fields.get("started_at"), fields.get("finished_at")
        if started is not None and ended is not None:
            fields.setdefault("duration_seconds", round(ended - started, 6))
        elif started is not None and "duration_seconds" in fields:
            fields["finished_at"] = started + fields["duration_seconds"]
        if "reasoning_tokens" in fields:
            fields["completion_tokens"] = output_tokens(fields.get("completion_tokens"), fields.pop("reasoning_tokens"))
        guesses = {"task_type": task_type}
        for field in ("gpu_name", "gpu_vram", "worker"):
            if field in fields and self.columns[field].is_alias:
                guesses[field] = fields.pop(field)
        identity = [row[index] for index in self._identity]
        return Row(line, fields, guesses, identity=identity or None, position=fields.pop(POSITION, None))

    def _likeliest_type(self, row: Sequence[Any]) -> str:
        filled = {c.field: None for c in self._sizes if str(row[c.index]).strip().lower() not in cells.EMPTY}
        return self._task_types.likeliest(filled | dict.fromkeys(self._given.keys() - WORKLOAD_FIELDS.keys())).name

    def _size_columns(self, task_type: str) -> list[Column]:
        """Another type's size is left unread, as an LLM's `batch_size` is, or under one of Relay's names refused."""
        own = self._task_types[task_type].sizes if task_type in self._task_types else ()
        return [c for c in self._sizes if c.field in own or (c.field in WORKLOAD_FIELDS and not c.is_alias)]

    def _values(self, columns: Iterable[Column], row: Sequence[Any]) -> dict[str, Any]:
        fields = {}
        for column in columns:
            try:
                if (value := self._value(column, row[column.index])) is not None:
                    fields[column.field] = value
            except Unreadable as error:
                raise _BadCell(f"{column.title.strip()}: {error}", _shown(row[column.index])) from None
        return fields

    def _value(self, column: Column, value: Any) -> Any:
        field_type = _TYPES.get(column.field, "size")
        if value is None or value == "":
            return None
        if not isinstance(value, str):
            if field_type == "json" or column.field == "error":
                return value
            if isinstance(value, list | dict):
                raise Unreadable("must be a single value")
            return self._text(column, json.dumps(value), _JSON_LOCALE)
        if field_type == "text" and self._exported:
            return value.removeprefix("'")
        return self._text(column, value.strip(), self.locale)

    def _text(self, column: Column, cell: str, locale: Locale) -> Any:
        field_type, field = _TYPES.get(column.field, "size"), column.field
        if cell.lower() in cells.EMPTY:
            return None
        if field_type == "count":
            return locale.count(cell, ("gb", "gib", "g") if field.endswith("vram") else ())
        if field_type == "size":
            return locale.size(cell)
        if field_type == "seconds":
            if (seconds := locale.seconds(cell, column.unit)) is None:
                title = column.title.strip()
                choices = f"--column 'duration_seconds={title}' or --column 'duration_ms={title}'"
                raise InvalidInput("", f"is the column {title!r} in seconds or milliseconds? Say which with {choices}")
            return seconds
        if field_type == "time":
            return locale.time(cell, column.unit)
        if field_type == "flag":
            return cells.flag(cell)
        if field == "status":
            return cells.status(cell, is_flag=plain(column.title) == "success")
        if field == "quantization_config" and not DIGEST.fullmatch(cell):
            with suppress(ValueError, RecursionError):
                return json.loads(cell)
        if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS):
            return cell[1:]
        return cell.lower() if field == "task_type" else cell


_JSON_LOCALE = Locale(".")


def as_text_cell(text: str) -> str:
    """Keep a spreadsheet from running the text as a formula. Reading an export undoes this."""
    return "'" + text if text.lstrip().startswith((*_FORMULA_STARTS, "'")) or text != text.lstrip() else text


def _shown(value: object) -> str:
    """A cell is quoted only if short: a long one in the wrong column may be a prompt."""
    return repr(value) if len(str(value)) <= 32 and str(value).count(" ") < 3 else ""


def check_header(header: Header, options: TableOptions) -> None:
    titles = ", ".join(title.strip()[:40] for title in header.titles[:40])
    for ours, theirs in options.columns.items():
        if theirs and plain(theirs) not in map(plain, header.titles):
            raise InvalidInput("", f"--column {ours}={theirs} names no column; there are: {titles}")
    if not header.has_duration:
        ways = "--column duration_seconds=NAME or --column duration_ms=NAME"
        raise InvalidInput("", f"no column gives the duration; name it with {ways}. There are: {titles}")
    work = {*options.task_types.sizes, "task_args"} - {"input_tokens", "max_new_tokens"}
    typed = "task_type" in header.columns or options.given.get("task_type", "llm") not in FIELDS
    if not typed and work.isdisjoint({*header.columns, *options.given}):
        ways = "--column completion_tokens=NAME, or --column steps=NAME for images, or give --task-type"
        raise InvalidInput("", f"no column gives the amount of work; name it with {ways}. There are: {titles}")
