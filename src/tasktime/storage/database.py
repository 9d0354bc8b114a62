"""Connections, transactions and migrations, alike on SQLite and PostgreSQL."""

import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy import exc

from tasktime.domain.errors import InvalidInput, Unavailable
from tasktime.storage import schema

LOCK_WAIT_SECONDS = 15
FROZEN_SECONDS = 6
"""On PostgreSQL, a replica that holds the write lock and has said nothing for this long is cut off."""
_MIGRATION_LOCK = 0x7461736B  # any number that other applications are unlikely to lock
_POSTGRES_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}
_READ_HEAD = sa.select(schema.head)
_LOCK_HEAD = _READ_HEAD.with_for_update()
# Settings last for one transaction only, since behind a pooler the next may be on another connection.
_BE_IMPATIENT = sa.text("SELECT set_config('lock_timeout', '2s', true)")
_CUT_OFF_FROZEN = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    f"WHERE wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{FROZEN_SECONDS} s' "
    "AND datname = current_database() AND usename = current_user AND pid IN "
    "(SELECT pid FROM pg_locks WHERE relation = 'head'::regclass AND mode IN ('RowShareLock', 'RowExclusiveLock'))"
)
_LOCK_NOT_AVAILABLE = "55P03"
_CLOCK_SLACK_SECONDS, _CORRECTED_TOGETHER = 5, 2000

Cause = Literal["forget", "retention", "settings", "import", "late samples", "wrong clocks"]
"""Why the log must be learned again."""
Purpose = Literal["read", "write", "migrate"]

logger = logging.getLogger(__name__)


class Head(NamedTuple):
    id: int
    last_entry: int
    newest_finished_at: float
    epoch: int
    """Raised by each marker. What was learned under an earlier epoch must be learned again."""
    marker: int
    """Entries up to here are learned in order of `finished_at`, later ones in log order."""
    settings: str
    last_task: int
    """Raised by each change in the queue, which is how other replicas hear of it. A new task takes it as its number."""
    alive_at: float
    downtime: float


class Writing:
    """A transaction that holds the store's one write lock."""

    def __init__(self, database: "Database", connection: sa.Connection, head: Head) -> None:
        self._database, self.connection, self.head = database, connection, head

    def now(self) -> float:
        return round(self._database.time(self.connection), 6)

    def update_head(self, **changes: Any) -> None:
        self.connection.execute(schema.head.update(), changes)
        self.head = self.head._replace(**changes)

    def insert_many(self, table: sa.Table, columns: Sequence[str], rows: list[tuple[Any, ...]]) -> None:
        """The rows go straight to the driver, which halves the cost of a large batch."""
        marks = ", ".join(["?" if self.connection.dialect.name == "sqlite" else "%s"] * len(columns))
        self.connection.exec_driver_sql(f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES ({marks})", rows)

    def mark(self, cause: Cause) -> None:
        """Have every replica learn the log again."""
        self.update_head(epoch=self.head.epoch + 1, marker=self.head.last_entry)
        if self._database.revision != "0001":  # which has no table of markers
            self.connection.execute(schema.markers.delete().where(schema.markers.c.cause == cause))
            self.connection.execute(schema.markers.insert(), {"cause": cause, "epoch": self.head.epoch})


class Database:
    """An open store. Whatever keeps the database from working raises `Unavailable`.

    Unless it is opened to `migrate`, an older schema is left as it is, for the older replicas that may be using it.
    The log, the snapshots and the settings can be used all the same, but not the queue. Unless it is opened only to
    `read`, entries that are dated in the future are corrected.
    """

    def __init__(self, location: str, purpose: Purpose = "migrate") -> None:
        self._url = _url(location)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self.name = (self._url.database or "") if self.is_sqlite else _without_secrets(self._url)
        self._engine = self._sqlite_engine() if self.is_sqlite else self._postgres_engine()
        # SQLite's own wait for its lock polls and is unfair, so this process's writers queue here.
        self._turn = threading.Lock()
        try:
            self.revision = self._open(migrate=purpose == "migrate")
            if purpose != "read":
                _correct_future_times(self)
        except BaseException as error:
            self.close()
            if isinstance(error, Unavailable) and "not a database" in str(error):
                raise InvalidInput("db", f"{self.name} is not a SQLite database; name another file") from None
            raise

    def migrate(self) -> None:
        if self.revision != schema.REVISION:
            self.revision = self._open(migrate=True)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            if isinstance(error, exc.IntegrityError | exc.DataError):
                raise
            cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
            raise Unavailable(f"the database cannot be used: {cause}") from None

    @contextmanager
    def writing(self) -> Iterator[Writing]:
        if not self._turn.acquire(timeout=LOCK_WAIT_SECONDS):
            raise Unavailable("the database is too busy")
        try:
            with self.reading() as connection:
                yield Writing(self, connection, self._lock(connection))
                connection.commit()
        finally:
            self._turn.release()

    def head(self, connection: sa.Connection | None = None) -> Head:
        with nullcontext(connection) if connection else self.reading() as using:
            return Head(*using.execute(_READ_HEAD).one())

    def causes_since(self, epoch: int) -> set[Cause]:
        with self.reading() as connection:
            later = sa.select(schema.markers.c.cause).where(schema.markers.c.epoch > epoch)
            return set(connection.execute(later).scalars())

    def time(self, connection: sa.Connection) -> float:
        """The store's own clock, so that replicas on hosts whose clocks differ agree on durations."""
        if self.is_sqlite:
            return time.time()
        return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())

    def _lock(self, connection: sa.Connection) -> Head:
        if self.is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            return self.head(connection)
        give_up_at = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            connection.execute(_BE_IMPATIENT)
            try:
                return Head(*connection.execute(_LOCK_HEAD).one())
            except exc.OperationalError as error:
                if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE or time.monotonic() > give_up_at:
                    raise
            connection.rollback()
            # No timeout of PostgreSQL's own covers a client that stops in the middle of sending a statement.
            if connection.execute(_CUT_OFF_FROZEN).first():
                logger.warning("A replica froze while it held the write lock. It was cut off, and its write undone")
            connection.rollback()

    def _sqlite_engine(self) -> sa.Engine:
        engine = sa.create_engine(
            self._url, connect_args={"timeout": LOCK_WAIT_SECONDS}, max_overflow=-1, hide_parameters=True
        )

        @sa.event.listens_for(engine, "connect")
        def configure(connection: Any, _: object) -> None:
            connection.isolation_level = None  # `writing` begins transactions itself
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA journal_size_limit = 67108864")

        return engine

    def _postgres_engine(self) -> sa.Engine:
        url = self._url.set(query={**_POSTGRES_DEFAULTS, **self._url.query})
        try:
            return sa.create_engine(
                url,
                isolation_level="READ COMMITTED",  # whoever gets the lock must see what the last holder wrote
                connect_args={"prepare_threshold": None},  # a pooler may not keep prepared statements
                pool_pre_ping=True,
                pool_timeout=5,
                hide_parameters=True,
            )
        except ImportError:
            raise InvalidInput("db", "PostgreSQL needs the extra 'postgres': pip install '.[postgres]'") from None

    def _open(self, migrate: bool) -> str:
        with self.reading() as connection:
            if (revision := self._revision(connection)) and (revision == schema.REVISION or not migrate):
                return revision
            from alembic import command
            from alembic.config import Config

            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "tasktime.storage:migrations")
            if self.is_sqlite:
                _switch_to_wal(connection)
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            command.upgrade(config, "head")
            connection.commit()
        return schema.REVISION

    def _revision(self, connection: sa.Connection) -> str | None:
        tables = set(sa.inspect(connection).get_table_names())
        if "alembic_version" not in tables:
            if clash := tables & set(schema.metadata.tables):
                raise InvalidInput("db", f"{self.name} has another program's table {min(clash)!r}; use an empty one")
            return None
        revision = str(connection.exec_driver_sql("SELECT max(version_num) FROM alembic_version").scalar())
        if not (len(revision) == 4 and revision.isdigit() and revision <= schema.REVISION):
            raise InvalidInput(
                "db",
                f"{self.name} has schema {revision!r}, from a newer release of tasktime or from another program. "
                f"This release knows {schema.REVISION!r} and has changed nothing. Upgrade tasktime",
            )
        return revision


def exists(location: str) -> bool:
    """False only for a SQLite file that has yet to be made."""
    url = _url(location)
    return url.get_backend_name() != "sqlite" or Path(url.database or "").exists()


def _correct_future_times(database: Database) -> None:
    """Release 1.0 stored whatever time a client gave. An entry dated ahead gets the time of the next sound one.

    `newest_finished_at` never passes the time of a receipt, so it shows them even if today's clock is wrong.
    """
    table, newest = schema.samples, sa.select(schema.head.c.newest_finished_at).scalar_subquery()
    is_ahead = table.c.finished_at > newest + _CLOCK_SLACK_SECONDS
    with database.reading() as connection:
        ahead = sorted(connection.execute(sa.select(table.c.entry).where(is_ahead)).scalars())
    next_sound = sa.select(table.c.entry, table.c.finished_at).where(table.c.entry > sa.bindparam("after"), ~is_ahead)
    redate = table.update().where(table.c.entry == sa.bindparam("which"))
    sound_entry, sound_time = 0.0, 0.0
    for first in range(0, len(ahead), _CORRECTED_TOGETHER):
        with database.writing() as writing:
            changes = []
            for entry in ahead[first : first + _CORRECTED_TOGETHER]:
                if entry > sound_entry:
                    found = writing.connection.execute(next_sound.order_by(table.c.entry).limit(1), {"after": entry})
                    sound_entry, sound_time = found.first() or (math.inf, writing.head.newest_finished_at)
                changes.append({"which": entry, "finished_at": sound_time})
            writing.connection.execute(redate, changes)
            writing.mark("wrong clocks")
    if ahead:
        logger.warning("%d samples were dated in the future, and now stand in the order of their receipt", len(ahead))


def _switch_to_wal(connection: sa.Connection) -> None:
    """SQLite does not wait for this lock, and several processes may start on a new file together."""
    for _ in range(50):
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        except exc.OperationalError as error:
            if "locked" not in str(error.orig):
                raise
            time.sleep(0.1)
        else:
            return


def _url(location: str) -> sa.URL:
    try:
        url = sa.make_url(location) if "://" in location else sa.URL.create("sqlite", database=location)
    except (exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    if url is None or url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InvalidInput("db", "must be a file's path, or a URL such as postgresql://user@host/database")
    path = Path(url.database or "").expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise InvalidInput("db", f"{path} must be a file in a folder that exists")
    return url.set(database=str(path))


def _without_secrets(url: sa.URL) -> str:
    return url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
