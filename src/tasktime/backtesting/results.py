"""`backtest`, and what it and the command's `--json` give."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from tasktime.backtesting.comparison import Comparison, compare_timings
from tasktime.backtesting.replay import RecordScores
from tasktime.backtesting.scores import Effect, Scores
from tasktime.backtesting.silences import SilenceEffect
from tasktime.domain import checks
from tasktime.settings import POLICIES, Settings, task_types_of
from tasktime.sources.timings import Source, Timings, how_to_read


class BacktestResult(Scores, frozen=True, kw_only=True):
    """One policy's scores on one trace.

    The fields of `Scores` judge the fit, which is told each task's real output length. `at_start` and `deadlines`
    rest on what a live caller knows.
    """

    trace: str
    policy: str
    at_start: Scores
    deadlines: Effect
    fixed_timeout: Effect | None
    logged_timeouts: int
    """Rows that the log itself shows as timed out. Nobody knows how long they needed, so they are in no score."""
    has_times: bool
    """Without times, overlap cannot be seen, and the rows are taken to have run one after another."""
    skipped_rows: int
    records: list[RecordScores]
    silences: SilenceEffect | None = None
    """The learned limits on silence. `None` where no row timed its first token, and for `relay`, which learns none."""
    fixed_silences: SilenceEffect | None = None
    """The fixed timeout as one limit on any silence."""


def backtest(
    timings: Source,
    /,
    settings: Settings | None = None,
    *,
    fixed_timeout: float | None = None,
    format: str | None = None,
    columns: Mapping[str, str] | None = None,
    decimal_mark: str | None = None,
    strict: bool = False,
    **fields: Any,
) -> list[BacktestResult]:
    """Replay a file, or a pandas, Polars or Arrow frame, and score what each policy would have said.

    The first result is the `adaptive` policy's and the second is `relay`'s. `fixed_timeout` is your present timeout
    in seconds, to compare. The other options are those of `Store.import_`. No store is used.
    """
    settings = Settings() if settings is None else settings
    fixed = None if fixed_timeout is None else checks.number("fixed_timeout", fixed_timeout)
    task_types = task_types_of(settings)
    how = how_to_read(task_types, fields, format, columns, decimal_mark, strict)
    name = os.fspath(timings) if isinstance(timings, str | os.PathLike) else "the frame"
    with closing(Timings([timings], how, {}, task_types)) as read:
        return results_of(compare_timings(Path(name).name, read, settings, POLICIES, fixed_seconds=fixed))


def results_of(comparison: Comparison) -> list[BacktestResult]:
    return [
        BacktestResult(
            **asdict(replay.scores),
            trace=comparison.trace,
            policy=replay.settings.policy,
            at_start=replay.at_start,
            deadlines=replay.effect,
            fixed_timeout=comparison.fixed,
            logged_timeouts=replay.logged_timeouts,
            has_times=replay.has_times,
            skipped_rows=sum(reason.rows for reason in comparison.skipped),
            records=replay.records,
            silences=comparison.silences if replay.settings.policy == "adaptive" else None,
            fixed_silences=comparison.fixed_silences,
        )
        for replay in comparison.results
    ]
