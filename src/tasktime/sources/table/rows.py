"""From a table's cells to a row in our vocabulary."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from tasktime.codec.vocabulary import SAMPLE_FIELDS, WORKLOAD_FIELDS
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import DIGEST
from tasktime.sources.rows import FAILED, Item, Row, Skip, output_tokens
from tasktime.sources.table import cells
from tasktime.sources.table.cells import Locale, Unreadable
from tasktime.sources.table.columns import POSITION, Column, match, plain
from tasktime.task_types.registry import TaskTypes

_TYPES = {name: field.type for name, field in SAMPLE_FIELDS.items()}
_TYPES |= {"started_at": "time", "reasoning_tokens": "count", POSITION: "count", "error": "text"}
_UNREAD_LISTED = 12
_NO_ERROR = {"[]", "{}", "0", "false", "no", "ok", "200"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class TableOptions(Struct, frozen=True):
    task_types: TaskTypes
    columns: Mapping[str, str] = {}
    decimal_mark: str | None = None


class Header:
    """Reads the rows under one set of titles."""

    def __init__(self, titles: Sequence[str], options: TableOptions, locale: Locale) -> None:
        self.titles, self.locale, self._task_types = titles, locale, options.task_types
        self.columns = match(titles, options.columns)
        duration = self.columns.get("duration_seconds")
        has_span = "started_at" in self.columns and "finished_at" in self.columns
        if duration and duration.unit is None and has_span:
            del self.columns["duration_seconds"]
        used = {column.index for column in self.columns.values()}
        # A title that is empty or `Unnamed` marks a row number, which changes when a table is filtered.
        self._others = [i for i, title in enumerate(titles) if i not in used and plain(title) not in ("", "unnamed0")]
        self._exported = POSITION in self.columns
        self._outcome = [self.columns[field] for field in ("status", "error") if field in self.columns]
        self._rest = [column for column in self.columns.values() if column not in self._outcome]
        self.has_duration = bool(duration) or has_span

    def notes(self) -> list[str]:
        """What was assumed, for the summary."""
        aliases = [
            f"{c.title.strip()!r} as {c.field}{' (converted)' if c.unit not in (None, 1) else ''}"
            for c in self.columns.values()
            if c.is_alias
        ]
        notes = [f"columns are read by their likely meaning: {', '.join(aliases)}"] if aliases else []
        if unread := [self.titles[index].strip()[:30] for index in self._others]:
            listed = ", ".join(unread[:_UNREAD_LISTED]) + ", …" * (len(unread) > _UNREAD_LISTED)
            notes.append(f"these columns are not read (--column names one): {listed}")
        if "task_type" not in self.columns and (likely := self._task_types.likeliest(self.columns).name) != "llm":
            notes.append(f"the columns suggest {likely} tasks, unless --task-type says otherwise")
        if (
            "completion_tokens" in self.columns
            and not {"input_tokens", "text_input_bytes", "task_args"} & self.columns.keys()
        ):
            notes.append("no column gives the input size, so it counts as 0; name one with --column input_tokens=…")
        return notes

    def cells_of(self, rows: Iterable[Sequence[str]], *types: str) -> list[str]:
        indexes = [column.index for column in self.columns.values() if _TYPES[column.field] in types]
        return [row[index] for row in rows for index in indexes if index < len(row)]

    def read(self, line: int, row: Sequence[Any]) -> Item:
        fields: dict[str, Any] = {}
        for columns in (self._outcome, self._rest):
            for column in columns:
                try:
                    if (value := self._value(column, row[column.index])) is not None:
                        fields[column.field] = value
                except Unreadable as error:
                    return Skip(line, f"{column.title.strip()}: {error}", example=_shown(row[column.index]))
            if "status" not in fields and str(error_text := fields.get("error", "[]")).lower() not in _NO_ERROR:
                fields["status"] = "timeout" if str(error_text).lower() in ("timeout", "408", "504") else "failed"
            if fields.get("status") == "failed":  # such a row may lack everything else
                return Skip(line, FAILED, bad=False)
        return self._row(line, fields, [row[index] for index in self._others])

    def _row(self, line: int, fields: dict[str, Any], others: list[Any]) -> Item:
        started, ended = fields.pop("started_at", None), fields.get("finished_at")
        if started is not None and ended is not None:
            fields.setdefault("duration_seconds", round(ended - started, 6))
        elif started is not None and "duration_seconds" in fields:
            fields["finished_at"] = started + fields["duration_seconds"]
        if "reasoning_tokens" in fields:
            fields["completion_tokens"] = output_tokens(fields.get("completion_tokens"), fields.pop("reasoning_tokens"))
        guesses = {"task_type": None if "task_type" in fields else self._task_types.likeliest(fields).name}
        for field in list(fields):
            column = self.columns.get(field)
            if column and column.is_alias and field in ("gpu_name", "gpu_vram", "worker"):
                guesses[field] = fields.pop(field)
            elif column and column.is_alias and field in WORKLOAD_FIELDS:
                task_type = fields.get("task_type") or guesses["task_type"]
                if task_type in self._task_types and field not in self._task_types[task_type].sizes:
                    del fields[field]  # such as an LLM's batch_size
        return Row(line, fields, guesses, identity=others or None, position=fields.pop(POSITION, None))

    def _value(self, column: Column, value: Any) -> Any:
        field_type = _TYPES[column.field]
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
        field_type, field = _TYPES[column.field], column.field
        if cell.lower() in cells.EMPTY:
            return None
        if field_type == "count":
            return locale.count(cell, ("gb", "gib", "g") if field.endswith("vram") else ())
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
    if not header.columns.keys() & {*WORKLOAD_FIELDS, "task_args"} - {"input_tokens", "max_new_tokens"}:
        ways = "--column completion_tokens=NAME, or --column steps=NAME for images"
        raise InvalidInput("", f"no column gives the amount of work; name it with {ways}. There are: {titles}")
