"""Release 1.1.0 let a size have the name of what is now known of a stream. Each keeps its own meaning."""

import csv
import io
import json
from pathlib import Path

import pytest

from tasktime import Gpu, LlmWorkload, Model, Settings, TaskType, Workload
from tasktime.client import estimator_verbs
from tasktime.codec.flat import read_sample, sample_fields
from tasktime.domain.sample import Outcome
from tasktime.settings import task_types_of
from tests.sources.documents import VLLM_BENCHMARK
from tests.support.server import SAMPLE

NAMES = ["first_token_seconds", "longest_gap_seconds", "limit_passed"]
STALLED = {"first_token_seconds": 0.5, "longest_gap_seconds": 0.25, "limit_passed": "stall"}
GPU = "--gpu-name", "G", "--gpu-vram", 8


def types(name):
    return task_types_of(Settings(task_types=[TaskType(name, NAMES)]))


def exported(tasktime, owner, content, *flags):
    Path("tasktime.toml").write_text(f"[task_types.{owner}]\nsizes = {NAMES}")
    assert tasktime("import", "-", *GPU, *flags, "--strict", "--json", stdin=content.encode()).json["imported"]
    return list(csv.DictReader(io.StringIO(tasktime("export").out)))


@pytest.mark.parametrize("sizes", [{}, dict.fromkeys(NAMES, 900)], ids=["left out", "given"])
def test_a_clients_outcome_is_never_read_as_a_size(sizes):
    job = Workload.of("dub", **sizes)
    call = estimator_verbs.observe_timeout(Model("voice"), job, gpu=Gpu("G", 8), after_seconds=2, **STALLED)
    sample = read_sample(call.body, types("dub"))
    assert (sample.workload.sizes, sample.outcome) == (dict.fromkeys(NAMES, 0) | sizes, Outcome(**STALLED))
    assert read_sample(sample_fields(sample), types("dub")) == sample


def test_nor_where_a_built_in_type_was_given_the_size():
    done = LlmWorkload(completion_tokens=5)
    call = estimator_verbs.observe(Model("m"), done, gpu=Gpu("G", 8), duration_seconds=2, first_token_seconds=0.5)
    sample = read_sample(call.body, types("llm"))
    assert (sample.workload.sizes["first_token_seconds"], sample.outcome.first_token_seconds) == (0, 0.5)


def test_zeros_for_another_types_sizes_say_nothing():
    assert read_sample(SAMPLE | dict.fromkeys(NAMES, 0), types("dub")).outcome == Outcome()


def test_a_reader_never_fills_the_size_and_an_export_keeps_both(tasktime):
    (row,) = exported(tasktime, "llm", json.dumps(VLLM_BENCHMARK))
    assert (row["first_token_seconds"], row["outcome.first_token_seconds"]) == ("0", "0.5")
    assert (row["longest_gap_seconds"], row["outcome.longest_gap_seconds"]) == ("0", "2.5")

    export = tasktime("export").out
    assert tasktime("import", "-", "--db", "other.db", "--json", stdin=export.encode()).json["imported"] == 1
    assert tasktime("export", "--db", "other.db").out == export


@pytest.mark.parametrize(("title", "flags"), [("ttft_ms", ()), ("first", ("--column", "first_token_ms=first"))])
def test_a_table_may_give_the_size_and_the_outcome(tasktime, title, flags):
    table = f"model,completion_tokens,duration_seconds,first_token_seconds,{title}\nm,5,2,900,500"
    (row,) = exported(tasktime, "llm", table, *flags)
    assert (row["first_token_seconds"], row["outcome.first_token_seconds"]) == ("900", "0.5")


def test_a_sizes_column_costs_no_row_of_another_type(tasktime):
    table = "task_type,model,completion_tokens,duration_seconds,first_token_seconds,limit_passed\n"
    rows = exported(tasktime, "dub", table + "dub,voice,,2,900,3\nllm,m,5,2,900,3\nllm,m,5,2,0.5,0")
    assert [(row["first_token_seconds"], row["limit_passed"]) for row in rows] == [("900", "3"), ("", ""), ("0.5", "")]
