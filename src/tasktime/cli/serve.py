"""`tasktime serve`"""

from contextlib import closing
from typing import Annotated

import typer

from tasktime.cli.flags import with_settings
from tasktime.cli.import_ import import_files
from tasktime.cli.output import say
from tasktime.config import OPTIONS, SETTINGS, TOKENS, Config
from tasktime.sources.timings import HowToRead

# Tokens have no flags, because a command line can be read by every user of the machine.
_FLAGS = [name for name in OPTIONS | SETTINGS if name not in (*TOKENS, "url")]


@with_settings(_FLAGS)
def serve(
    *,
    load: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Import these timings first. Repeatable.")
    ] = None,
    config: Config,
) -> None:
    """Run the HTTP service and its dashboard. TASKTIME_TOKEN protects all but the public routes."""
    from tasktime.service import server
    from tasktime.storage.database import Database
    from tasktime.storage.stored_settings import adopt

    address = server.listening_address(config.options)
    if load:
        import_files(load, HowToRead(), config, as_json=False)
    with closing(Database(config.options.db)) as database:
        adopt(database, config.settings)
    say(f"Serving {database.name} at http://{f'[{address}]' if ':' in address else address}:{config.options.port}/")
    server.serve(config, address)
