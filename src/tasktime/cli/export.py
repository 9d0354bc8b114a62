"""`tasktime export`"""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from tasktime.cli.flags import with_settings
from tasktime.cli.output import tell, whole_file
from tasktime.config import Config
from tasktime.presentation.units import counted
from tasktime.sources.export import write_csv


@with_settings(["db"])
def export(
    *,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file, in place of standard output.")] = None,
    config: Config,
) -> None:
    """Write every sample as CSV, which import reads back to the same coefficients."""
    from tasktime.cli import store
    from tasktime.storage.log import in_learning_order
    from tasktime.storage.stored_settings import stored_task_types

    with store.existing(config) as database:
        task_types = stored_task_types(database.head())
        if output:
            with whole_file(output, "--output", [database.name]) as file:
                count = write_csv(in_learning_order(database), task_types, file)
            tell(f"Wrote {counted(count, 'sample')} to {output}")
        else:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", newline="")
            write_csv(in_learning_order(database), task_types, sys.stdout)
