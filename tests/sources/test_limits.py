"""Small files that would cost much time or memory are refused, and large honest ones are still read."""

import gzip
import io
import json
import tracemalloc
import zipfile

import pyarrow
import pytest
from pyarrow import parquet

from tasktime import InvalidInput
from tests.sources import documents as d
from tests.sources.test_frames import WORKBOOK

TABLE = b"model,duration_s,output_tokens\nm,1,5\n"


def gzipped(start, unit, mebibytes):
    """Members of a gzip file may simply be joined."""
    return gzip.compress(start) + gzip.compress(unit * ((1 << 20) // len(unit))) * mebibytes


@pytest.mark.parametrize(
    ("start", "unit", "cause"),
    [
        (b'{"data": [', b"[],", "one JSON object would take over 500 MiB"),
        (b'[{"a": 1}', b",[]", "no letter or digit"),
        (TABLE, b",", "line 3: the row is over 16 MiB long, or has a million cells"),
        (TABLE + b'"', b"a long cell " * 9 + b"\n", "line 3: the row is over 16 MiB long"),
        (TABLE, b"\n", "rows up to here hold nothing"),
        (TABLE, b"a,b\n", "after over 100,000 bad rows"),
        (d.LLAMACPP_LOG.encode(), b"eval time\n", "belong to no request"),
    ],
    ids=["empty lists", "filler", "commas", "open quote", "newlines", "bad rows", "stray lines"],
)
def test_a_costly_file_is_refused_with_its_cause(read, start, unit, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(gzipped(start, unit, 240))


def test_an_array_on_one_line_is_read_in_less_memory_than_its_size(read):
    content = json.dumps([d.OLLAMA | {"response": "é" * 10_000}] * 500).encode()
    tracemalloc.start()
    try:
        samples, _ = read(content)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(samples) == 500 and peak < len(content) / 4


def test_a_value_or_a_row_may_be_longer_than_the_pieces_that_are_read(read):
    long = json.dumps(d.OLLAMA | {"response": 'a "word"\n' * 100_000, "context": list(range(50_000))})
    samples, (skipped,) = read("\n".join([long, long[:-7], long, json.dumps(json.loads(long), indent=1), long]))
    assert (len(samples), skipped.lines) == (4, [2])
    samples, (skipped,) = read('prompt,model,duration_s,output_tokens\r\n"' + "a," * 200_000 + '\r\n",m,1,5\r\nbad')
    assert (len(samples), skipped.lines) == (1, [4])


@pytest.mark.parametrize(("element", "cause"), [(b"<row/>", "unpacks to more than"), (b"<c/>", "more cells than")])
def test_a_workbook_that_unpacks_to_millions_of_cells_is_refused(read, element, cause):
    with zipfile.ZipFile(file := io.BytesIO(WORKBOOK), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet3.xml", element * 3_000_000)
    with pytest.raises(InvalidInput, match=cause):
        read(file.getvalue())


def test_a_parquet_file_that_unpacks_to_millions_of_values_a_row_is_refused(read):
    zeros = pyarrow.ListArray.from_arrays([0, 5_000_000], pyarrow.repeat(False, 5_000_000))
    parquet.write_table(pyarrow.table({"model": ["m"], "zeros": zeros}), file := io.BytesIO())
    with pytest.raises(InvalidInput, match="a row group unpacks to over 100 times its size"):
        read(file.getvalue())
