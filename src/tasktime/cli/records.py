"""`tasktime records`"""

from collections.abc import Sequence

from tasktime.cli.flags import STORE_SETTINGS, Json, with_settings
from tasktime.cli.output import say, show_json, show_table
from tasktime.codec.answers import RecordData
from tasktime.config import Config
from tasktime.domain.answers import RecordSummary
from tasktime.estimation import views
from tasktime.presentation import units
from tasktime.task_types.registry import TaskTypes


@with_settings(STORE_SETTINGS)
def records(*, as_json: Json = False, config: Config) -> None:
    """What was learned for each GPU and model, with its live error and miss rate."""
    from tasktime.cli import store

    engine = store.learned(config)
    found = [engine.record(number) for number in views.search(engine)]
    if as_json:
        show_json([RecordData.of(record) for record in found])
    elif found:
        show_records(found, engine.task_types)
    else:
        say("No records yet. Add timings with tasktime import or tasktime probe.")


def show_records(found: Sequence[RecordSummary], task_types: TaskTypes) -> None:
    rows = [
        [
            f"{record.model}\n{record.task_type} on {record.gpu}",
            f"{record.samples:,}{'' if record.ready else ' (cold)'}",
            f"{record.timeouts:,}",
            units.off_by(record.error),
            units.percent(record.miss_rate),
            "\n".join(f"{value} {unit}" for value, unit in units.speeds(record, task_types)),
        ]
        for record in found
    ]
    show_table(["Record", ">Samples", ">Timeouts", ">Error", ">Misses", "Coefficients"], rows)
