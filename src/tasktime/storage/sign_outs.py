"""The dashboard sessions that were ended before their time, shared by all replicas."""

from collections.abc import Mapping

import sqlalchemy as sa

from tasktime.storage.database import Database
from tasktime.storage.schema import sign_outs as table


def read(database: Database) -> dict[str, float]:
    """Each ended session, with the time at which it would have expired."""
    with database.reading() as connection:
        return {row.session: row.expires_at for row in connection.execute(sa.select(table))}


def add(database: Database, ended: Mapping[str, float]) -> None:
    """Store these, and drop the ones that have expired by now."""
    with database.writing() as writing:
        writing.connection.execute(
            table.delete().where(table.c.session.in_(ended) | (table.c.expires_at < writing.now()))
        )
        rows = [{"session": session, "expires_at": expires_at} for session, expires_at in ended.items()]
        writing.connection.execute(table.insert(), rows)
