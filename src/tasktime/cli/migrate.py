"""`tasktime migrate`"""

from contextlib import closing

from tasktime.cli.flags import with_settings
from tasktime.cli.output import say
from tasktime.config import Config


@with_settings(["db"])
def migrate(*, config: Config) -> None:
    """Bring a store up to this release's schema, or make an empty one. Stop every older server first."""
    from tasktime.storage.database import Database

    with closing(Database(config.options.db)) as database:
        say(f"{database.name} has schema {database.revision}, the newest that this release knows.")
