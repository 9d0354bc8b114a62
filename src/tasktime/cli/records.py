"""`tasktime records`"""

from collections.abc import Sequence

from tasktime.cli.flags import STORE_SETTINGS, Json, with_settings
from tasktime.cli.output import say, show_json, show_table
from tasktime.codec.answers import RecordData
from tasktime.config import Config
from tasktime.domain.answers import RecordSummary
from tasktime.presentation import units
from tasktime.presentation.records import RecordView, find
from tasktime.presentation.speeds import Speed


@with_settings(STORE_SETTINGS)
def records(*, as_json: Json = False, config: Config) -> None:
    """What was learned for each GPU and model, with its live error and miss rate."""
    from tasktime.cli import store

    engine = store.learned(config)
    numbers = find(engine)
    if as_json:
        show_json([RecordData.of(engine.record(number)) for number in numbers])
    elif numbers:
        found = [RecordView.of(engine, number) for number in numbers]
        silences = ["Silences"] if any(map(_silences, found)) else []
        rows = [_row(record) + [_silences(record)] * len(silences) for record in found]
        show_table(["Record", ">Samples", ">Timeouts", ">Error", ">Misses", "Speed", *silences], rows)
        if any(_silence_limits(record.summary) != (None, None) for record in found):
            say("The limits are for the usual task on a warm worker. tasktime estimate gives them for any job.")
        for record in found:
            for remark in filter(None, [record.summary.warning, record.too_wide]):
                say(f"{record.summary.model} on {record.summary.gpu}: {remark}.")
    else:
        say("No records yet. Add timings with tasktime import or tasktime probe.")


def show_records(found: Sequence[RecordView]) -> None:
    """Only what was learned, for records that are too young to have scores."""
    rows = [[*_name_and_samples(record.summary), "\n".join(_lines(record.speeds))] for record in found]
    show_table(["Record", ">Samples", "Speed"], rows)


def _row(record: RecordView) -> list[str]:
    summary, misses = record.summary, record.misses
    remarks = [record.under_load, record.not_told_apart and f"assumed: {record.not_told_apart}", record.change]
    return [
        *_name_and_samples(summary),
        "\n".join([f"{summary.timeouts:,}", *record.kinds_of_timeouts]),
        units.off_by(summary.error),
        f"{misses.rate} ({misses.counts})\n{misses.aim}" if misses.tasks else units.NOTHING,
        "\n".join([*_lines(record.speeds), *filter(None, remarks)]),
    ]


def _silences(record: RecordView) -> str:
    return units.silences(record.summary.first_token_seconds, *_silence_limits(record.summary))


def _silence_limits(record: RecordSummary) -> tuple[float | None, float | None]:
    return record.first_token_timeout_seconds, record.stall_timeout_seconds


def _name_and_samples(record: RecordSummary) -> list[str]:
    name = f"{record.model}\n{units.task_type(record.task_type)} on {record.gpu}"
    return [name, f"{record.samples:,}{'' if record.ready else ' (cold)'}"]


def _lines(shown: list[Speed]) -> list[str]:
    return [f"{value} {unit}" for value, unit in shown]
