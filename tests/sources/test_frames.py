"""Parquet files, workbooks and data frames."""

import io
import json
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import openpyxl
import pandas
import polars
import pyarrow
import pytest
from pyarrow import parquet

from tasktime import InvalidInput, Settings
from tasktime.settings import task_types_of
from tasktime.sources.timings import HowToRead, Timings
from tests.sources import documents as d

START = datetime(2026, 1, 5, 10, 0, 0, 250_000)
COLUMNS = {
    "Model": ["m", "m"],
    "start_time": [START, START + timedelta(seconds=1)],
    "latency": [timedelta(seconds=4.5), timedelta(seconds=0.25)],
    "prompt_tokens": [17, None],
    "output_tokens": [66, 7],
    "model_switched": [True, False],
}
EXPECTED = [(0.25, None, 7, False, 1), (4.5, 17, 66, True, 0)]


def numbers(samples):
    assert samples[-1].started_at == START.replace(tzinfo=UTC).timestamp()
    return [
        (s.duration_seconds, s.workload.input_tokens, s.workload.completion_tokens, c.model_switched, c.in_flight)
        for s in samples
        for c in [s.conditions]
    ]


def read_source(source):
    how = HowToRead({"gpu_name": "G", "gpu_vram": 8})
    with closing(Timings([source], how, {}, task_types_of(Settings()))) as timings:
        return list(timings.spool.samples())


def as_parquet(table):
    parquet.write_table(table, file := io.BytesIO())
    return file.getvalue()


def as_workbook(*rows):
    book = openpyxl.Workbook()
    book.active.append(["A summary of the model"])
    sheet = book.create_sheet("Runs")
    for row in rows:
        sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


WORKBOOK = as_workbook(["Timings, March"], [], list(COLUMNS), *zip(*COLUMNS.values(), strict=True))
PARQUET = as_parquet(pyarrow.table(COLUMNS))


@pytest.mark.parametrize("make", [pyarrow.table, pandas.DataFrame, polars.DataFrame])
def test_a_frame_is_read_in_place_of_a_path(make):
    assert numbers(read_source(make(COLUMNS))) == EXPECTED


@pytest.mark.parametrize("content", [PARQUET, WORKBOOK], ids=["parquet", "xlsx"])
def test_typed_cells_keep_their_meaning(content):
    Path("timings").write_bytes(content)
    assert numbers(read_source(Path("timings"))) == EXPECTED


def test_filtering_a_pandas_frame_changes_no_id():
    frame = pandas.DataFrame(COLUMNS, index=[7, 3])
    assert read_source(frame.iloc[1:].reset_index(drop=True))[0].sample_id == read_source(frame)[0].sample_id


def test_what_is_no_table_is_refused_by_name():
    with pytest.raises(InvalidInput, match=r"the frame.*column latency.*one type"):
        read_source(pandas.DataFrame(COLUMNS | {"latency": [1.5, "slow"]}))
    with pytest.raises(InvalidInput, match="must be a path"):
        read_source(COLUMNS)


def test_a_known_format_is_recognised_in_parquet_and_in_columns_with_a_gpu_added(read):
    counts = pyarrow.array([list(d.LANGFUSE["usage_details"].items())], pyarrow.map_(pyarrow.string(), pyarrow.int64()))
    columns = {name: [value] for name, value in d.LANGFUSE.items()} | {"usage_details": counts, "gpu_name": ["Own"]}
    row = d.LANGFUSE | {"usage_details": json.dumps(d.LANGFUSE["usage_details"]), "gpu_name": "Own"}
    for content in as_parquet(pyarrow.table(columns)), as_workbook(list(row), list(row.values())):
        (sample,), _ = read(content)
        assert (sample.workload.input_tokens, sample.workload.max_new_tokens, sample.gpu.name) == (17, 99, "Own")


@pytest.mark.parametrize(
    ("content", "library", "extra"),
    [(PARQUET, "pyarrow", "parquet"), (WORKBOOK, "openpyxl", "xlsx")],
    ids=["parquet", "xlsx"],
)
def test_a_missing_library_or_a_damaged_file_is_named(read, monkeypatch, content, library, extra):
    with pytest.raises(InvalidInput, match="damaged"):
        read(content[:4] + bytes(200) + content[204:])
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InvalidInput, match=rf"pip install 'tasktime\[{extra}\]'"):
        read(content)
