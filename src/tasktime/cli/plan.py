"""`tasktime plan`"""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tasktime.backtesting.timeline import started_at
from tasktime.cli import timings
from tasktime.cli.flags import STORE_SETTINGS, Json, check_sizes, with_fields, with_settings
from tasktime.cli.output import progress, say, show_json, show_table, tell, whole_file
from tasktime.codec.capacity import read_offers, read_rate
from tasktime.codec.flat import gpu_fields, read_job, read_model
from tasktime.codec.vocabulary import GPU_FIELDS, MODEL_FIELDS, WORKLOAD_FIELDS
from tasktime.config import Config
from tasktime.domain import checks
from tasktime.domain.capacity import Goal
from tasktime.domain.errors import InvalidInput, did_you_mean
from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.sample import Sample
from tasktime.estimation.engine import Engine
from tasktime.estimation.job_times import PlainJob
from tasktime.estimation.serialization import Array
from tasktime.fleet import capacity
from tasktime.fleet.simulation import MOST_ARRIVALS, MOST_WORKERS
from tasktime.presentation import units
from tasktime.presentation.calculation import choose_model
from tasktime.presentation.capacity import COSTS, PlanView
from tasktime.sources.timings import HowToRead, Timings

_FLAGS = {
    "within_seconds": "--within",
    "first_token_seconds": "--first-token",
    "gpus": "--gpu",
    "prices": "--gpu",
    "arrivals": "the traffic",
    **{name: f"--{name.replace('_', '-')}" for name in ("share", "rate", "growth", "slots", "max_gpus", "seed")},
}
_NO_GPU, _NO_DURATION = Gpu("not given", 1), 1e-6
"""A log of traffic need not say where its jobs ran, or how long they took."""
_TOO_MANY = f"a plan takes at most {MOST_ARRIVALS:,} arrivals"


def _option(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


@with_settings(STORE_SETTINGS)
@with_fields(MODEL_FIELDS | WORKLOAD_FIELDS | GPU_FIELDS, "The job of a --rate, or what the log does not say")
def plan(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]", help="A log of traffic; - for standard input.", show_default=False),
    ] = None,
    *,
    within: Annotated[float | None, _option("Goal", "SECONDS", "Jobs are done this soon after they arrive.")] = None,
    first_token: Annotated[float | None, _option("Goal", "SECONDS", "Jobs have a first token this soon.")] = None,
    share: Annotated[float, _option("Goal", "SHARE", "The share of jobs that the goal is for.")] = 0.95,
    gpu: Annotated[
        list[str] | None, _option("GPUs", "NAME=PRICE", 'A card and its hourly price, as in "H100=2.5". Repeatable.')
    ] = None,
    slots: Annotated[
        list[str] | None, _option("GPUs", "[NAME=]COUNT", "Jobs that a GPU runs at once; else as learned. Repeatable.")
    ] = None,
    max_gpus: Annotated[int, _option("GPUs", "COUNT", "The most that a fleet may have.")] = MOST_WORKERS,
    rate: Annotated[str | None, _option("Traffic", "RATE", "Random arrivals: 2.5 a second, 90/min, 500/h.")] = None,
    growth: Annotated[float, _option("Traffic", "FACTOR", "Plan for this many times the traffic.")] = 1.0,
    days: Annotated[float | None, _option("Traffic", "NUMBER", "Only the last days of the log or history.")] = None,
    only: Annotated[list[str] | None, _option("Traffic", "MODEL", "Only this model's jobs. Repeatable.")] = None,
    seed: Annotated[int, _option("Traffic", "NUMBER", "The same seed gives the same plan.")] = 0,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with charts.")] = None,
    format_name: timings.Format = None,
    columns: timings.Columns = None,
    decimal_mark: timings.DecimalMark = None,
    strict: timings.Strict = False,
    as_json: Json = False,
    fields: dict[str, Any],
    config: Config,
) -> None:
    """How many of which GPU some traffic needs: a log, a --rate, or else the store's history. Nothing is stored."""
    from tasktime.cli import store
    from tasktime.storage.database import exists

    if within is None and first_token is None:
        raise InvalidInput("--within", "give a goal, such as --within 10 or --first-token 2")
    days = None if days is None else checks.number("--days", days)
    with ExitStack() as stack:
        page = report and stack.enter_context(whole_file(report, "--report", [*(files or ()), config.options.db]))
        try:
            goal, per_second = Goal(share, within, first_token), None if rate is None else read_rate(rate)
            engine = store.learned(config) if exists(config.options.db) else Engine(store.settings(config))
            check_sizes(fields, engine.task_types)
            if per_second is not None and not files and fields.keys() - MODEL_FIELDS.keys():
                times, jobs = None, [_stated_job(engine, fields)]
            else:
                how = HowToRead(fields, format_name, columns, decimal_mark, strict)
                samples = _logged(engine, files, how, config) if files else _history(config)
                times, jobs = _arrivals(samples, fields, days, only or [])
            if per_second is not None:
                times, jobs = capacity.at_rate(per_second, jobs, seed)
            if times is None:
                raise InvalidInput("--rate", "required, since the traffic does not say when its jobs started")
            offers = read_offers(engine, gpu or [], slots or [], {job.workload.task_type for job in jobs})
            with progress("Planning", "fleets tried") as advance:
                found = capacity.plan(
                    engine, times, jobs, offers, goal, growth=growth, max_gpus=max_gpus, seed=seed, on_trial=advance
                )
        except InvalidInput as error:
            raise InvalidInput(_FLAGS.get(error.field_name, error.field_name), error.message) from None
        if page:
            from tasktime.presentation.rendering import render

            page.write(render("capacity_report.html", view=PlanView(found)))
    if as_json:
        show_json(found)
    else:
        _show(PlanView(found))
    if report:
        tell(f"Wrote {report}")


def _stated_job(engine: Engine, fields: dict[str, Any]) -> PlainJob:
    model, workload = read_job({"task_type": engine.task_types.likeliest(fields).name} | fields, engine.task_types)
    choice = choose_model(engine, Question(model, workload), fields)
    if choice.remark and engine.catalog:
        tell(choice.remark)
    return PlainJob(choice.question.model, workload)


def _history(config: Config) -> Iterator[Sample]:
    from tasktime.cli import store
    from tasktime.storage.database import exists
    from tasktime.storage.log import in_learning_order

    if not exists(config.options.db):
        example = "--rate 2 --model llama3.1:8b --input-tokens 1000 --completion-tokens 300"
        raise InvalidInput("the traffic", f"name a log, or a store with --db, or a rate with sizes: {example}")
    with store.existing(config) as database, progress("Reading the history", "samples") as advance:
        for sample in in_learning_order(database):
            advance()
            yield sample


def _logged(engine: Engine, files: list[str], how: HowToRead, config: Config) -> Iterator[Sample]:
    """The log's rows. Those that timed a GPU and model which the store knows nothing of are learned, in memory."""
    too_long = f"{_TOO_MANY}; give a part of the log, such as its busiest day"
    model = {name: value for name, value in how.fields.items() if name in MODEL_FIELDS and name != "task_type"}
    how = HowToRead(
        {name: value for name, value in how.fields.items() if name not in model},
        how.format,
        how.columns,
        how.decimal_mark,
        how.strict,
        fallbacks={**model, **gpu_fields(_NO_GPU), "duration_seconds": _NO_DURATION},
    )
    if sum(map(_rows_in, files)) > MOST_ARRIVALS:
        raise InvalidInput("the traffic", too_long)
    with progress("Reading", "rows") as advance:
        rows = iter(range(MOST_ARRIVALS))

        def on_row() -> None:
            advance()
            if next(rows, None) is None:
                raise InvalidInput("", too_long)

        read = Timings(files, how, config.options.endpoints, engine.task_types, on_row)
    stored, learned = set(engine.catalog.by_key), 0
    with closing(read), progress("Learning", "rows", read.spool.rows) as advance:
        for remark in timings.remarks(read):
            tell(remark)
        for sample in read.spool.samples():
            is_timed = sample.gpu != _NO_GPU and sample.duration_seconds != _NO_DURATION
            if is_timed and (sample.workload.task_type, sample.gpu, sample.model) not in stored:
                learned += engine.observe(sample)
            advance()
            yield sample
    if learned:
        tell(f"Learned from {units.counted(learned, 'timing')} in the log, for this plan only.")


def _rows_in(name: str) -> int:
    """Counted up to just past the limit, in a second or so. Reading them takes minutes, and other formats need that."""
    path = Path(name)
    is_table, has_lines = path.suffix.lower() in (".csv", ".tsv"), path.suffix.lower() in (".jsonl", ".ndjson")
    if (is_table or has_lines) and path.is_file():
        with suppress(OSError, csv.Error), path.open(encoding="latin-1", newline="") as file:
            rows = islice(filter(any, csv.reader(file)), 1, None) if is_table else filter(str.strip, file)
            return sum(1 for _ in islice(rows, MOST_ARRIVALS + 1))
    return 0


def _arrivals(
    samples: Iterable[Sample], fields: dict[str, Any], days: float | None, only: list[str]
) -> tuple[Array | None, list[PlainJob]]:
    """When the jobs started, unless some do not say, and what they were. A model that is named replaces their own."""
    model, wanted = read_model(fields) if "model" in fields else None, {Model(name).name for name in only}
    kept, names, has_times = deque[tuple[float, PlainJob]](), set[str](), True
    for sample in samples:
        names.add(sample.model.name)
        if wanted and sample.model.name not in wanted:
            continue
        has_times &= sample.finished_at is not None
        at = started_at(sample) if has_times else 0.0
        kept.append((at, PlainJob.of(sample)._replace(model=model or sample.model)))
        while days and kept[0][0] < at - days * 86_400:
            kept.popleft()
        if len(kept) > MOST_ARRIVALS:
            raise InvalidInput("--days", f"{_TOO_MANY}; take fewer days, or fewer models with --only")
    if missing := min(wanted - names, default=None):
        raise InvalidInput("--only", f"the traffic has no job of {missing}{did_you_mean(missing, names)}")
    if not kept:
        raise InvalidInput("the traffic", "the store has no samples; name a log, or give a --rate with sizes")
    return np.array([at for at, _ in kept]) if has_times else None, [job for _, job in kept]


def _show(view: PlanView) -> None:
    say(f"Traffic: {view.traffic}.\nGoal: {view.goal}.\n")
    met = [row for row in view.rows if row.fleet.meets_goal]
    has_costs = COSTS[0] in view.titles
    for titles in ([each for each in view.titles if (each in COSTS) == are_costs] for are_costs in (False, True)):
        if titles:  # in one table they would not fit a terminal
            rows = [[row.fleet.name, *[row.cells.get(title, units.NOTHING) for title in titles]] for row in met]
            marks = [", ".join(row.marks) for row in met] if titles[0] in COSTS or not has_costs else []
            if any(marks):
                rows = [[*cells, mark] for cells, mark in zip(rows, marks, strict=True)]
            show_table(["Fleet", *[f">{title}" for title in titles], *["Caution"] * any(marks)], rows)
            say()
    for row in view.rows:
        if row.fleet.problem:
            say(f"No count for {row.fleet.name}: {row.fleet.problem}.")
    say(view.headline)
    say("\nWhat it rests on:")
    for line in [*[f"{row.fleet.name}: {row.fleet.basis}." for row in view.rows], *view.plan.notes]:
        say(f"  {line}")
    if view.titles:
        say(f"\n{view.key}")
