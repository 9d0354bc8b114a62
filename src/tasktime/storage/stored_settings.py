"""The settings that shape answers live in the store, so that replicas and commands cannot differ in silence."""

import logging
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
import sqlalchemy as sa

from tasktime.codec.rows import read_details
from tasktime.domain.errors import InvalidInput
from tasktime.domain.workload import Workload
from tasktime.settings import LOCAL_SETTINGS, Settings, task_types_of
from tasktime.storage.database import Database, Head
from tasktime.storage.schema import samples, tasks
from tasktime.storage.task_rows import TaskRows
from tasktime.task_types.registry import TaskTypes
from tasktime.task_types.task_type import as_tables, read_task_types

logger = logging.getLogger(__name__)


def settings_of(head: Head, given: Mapping[str, Any]) -> Settings:
    """The store's settings, with `given` laid over them. Task types are laid over one by one."""
    stored = _shared(stored_settings(head))
    defined = given.get("task_types", {})
    tables = stored["task_types"] | (defined if isinstance(defined, dict) else as_tables(read_task_types(defined)))
    return Settings(**{**stored, **given, "task_types": tables})


def stored_settings(head: Head) -> Settings:
    return _parsed(head.settings)[0]


def stored_task_types(head: Head) -> TaskTypes:
    return _parsed(head.settings)[1]


def check_defined(head: Head, workloads: Iterable[Workload]) -> None:
    """Call this under the write lock, since a process may not yet have seen that a type or a size was removed."""
    task_types = stored_task_types(head)
    for workload in workloads:
        task_types[workload.task_type].check(workload, stored=True)


def local_only(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in LOCAL_SETTINGS}


def changes(head: Head, given: Mapping[str, Any]) -> dict[str, Any]:
    """The shared settings in which `given` differs from the store."""
    stored, wanted = _shared(stored_settings(head)), _shared(settings_of(head, given))
    return {name: value for name, value in wanted.items() if value != stored[name]}


def check_followable(connection: sa.Connection, head: Head, settings: Settings) -> None:
    """Refuse settings that lack a task type or a size which stored samples or open tasks use."""
    wanted = task_types_of(settings)
    for definition in stored_task_types(head):
        name = definition.name
        removed = set(definition.extra_sizes) - set(wanted[name].sizes if name in wanted else ())
        if name in wanted and not removed:
            continue
        fix = f"Keep it, or first run tasktime forget --task-type {name} and end its open tasks"
        for sizes in _stored_sizes(connection, name):
            if name not in wanted:
                raise InvalidInput(f"task_types.{name}", f"cannot be removed while samples or tasks use it. {fix}")
            if used := sorted(size for size in removed if sizes.get(size)):
                problem = f"{used[0]} cannot be removed while samples or tasks use it"
                raise InvalidInput(f"task_types.{name}.sizes", f"{problem}. {fix}")


def adopt(database: Database, given: Mapping[str, Any]) -> None:
    """Make `given` the store's settings. Every replica follows."""
    if not changes(database.head(), given):
        return
    with database.writing() as writing:
        head = writing.head
        changed = changes(head, given)
        check_followable(writing.connection, head, settings_of(head, given))
        if head.last_entry:
            logger.warning("The store's settings have changed for every replica and command: %s", changed)
        writing.mark("settings")
        # Only what was set is written, so that an older replica meets no setting that it does not know.
        writing.update_head(settings=msgspec.json.encode(msgspec.json.decode(head.settings) | changed).decode())
        if "priority_doubling_seconds" in changed:
            TaskRows(writing.connection, changed["priority_doubling_seconds"]).reorder()


@lru_cache(maxsize=8)
def _parsed(text: str) -> tuple[Settings, TaskTypes]:
    stored = msgspec.json.decode(text)
    if unknown := stored.keys() - set(Settings.__struct_fields__):
        raise InvalidInput("db", f"holds the setting {min(unknown)!r} of a newer release. Upgrade tasktime")
    settings = Settings(**stored)
    return settings, task_types_of(settings)


def _shared(settings: Settings) -> dict[str, Any]:
    fields = msgspec.structs.asdict(settings) | {"task_types": as_tables(settings.task_types)}
    return {name: value for name, value in fields.items() if name not in LOCAL_SETTINGS}


def _stored_sizes(connection: sa.Connection, task_type: str) -> Iterable[dict[str, Any]]:
    for workload in connection.execute(sa.select(samples.c.workload).where(samples.c.task_type == task_type)).scalars():
        yield read_details(workload).sizes
    open_tasks = sa.select(tasks.c.body).where(tasks.c.task_type == task_type, tasks.c.ended_at.is_(None))
    for body in connection.execute(open_tasks).scalars():
        yield msgspec.json.decode(body)["order"]["workload"]
