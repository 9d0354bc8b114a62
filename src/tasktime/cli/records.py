"""`tasktime records`"""

from collections.abc import Sequence

from tasktime.cli.flags import STORE_SETTINGS, Json, with_settings
from tasktime.cli.output import say, show_json, show_table
from tasktime.config import Config
from tasktime.domain.answers import RecordSummary
from tasktime.pages import units
from tasktime.wire import RecordData


@with_settings(STORE_SETTINGS)
def records(*, as_json: Json = False, config: Config) -> None:
    """What was learned for each GPU and model, with its live error and miss rate."""
    from tasktime.cli import store

    estimator = store.learned(config)
    found = [estimator.record(number) for number in estimator.search()]
    if as_json:
        show_json([RecordData.of(record) for record in found])
    elif found:
        show_records(found)
    else:
        say("No records yet. Add timings with tasktime import or tasktime probe.")


def show_records(found: Sequence[RecordSummary]) -> None:
    rows = [
        [
            f"{record.model}\n{record.task_type} on {record.gpu}",
            f"{record.samples:,}{'' if record.ready else ' (cold)'}",
            f"{record.timeouts:,}",
            units.off_by(record.error),
            units.percent(record.miss_rate),
            "\n".join(f"{value} {unit}" for value, unit in units.speeds(record)),
        ]
        for record in found
    ]
    show_table(["Record", ">Samples", ">Timeouts", ">Error", ">Misses", "Coefficients"], rows)
