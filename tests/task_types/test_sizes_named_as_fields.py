"""A user's size keeps its meaning when a later release adds a field of its name.

Two of today's fields stand in for such later ones, and are struck from the names that a size cannot have.
"""

import csv
import io
from pathlib import Path

import pytest

from tasktime import Conditions, Gpu, Model, Settings, TaskType, Workload
from tasktime.codec.flat import read_question, read_sample, sample_fields
from tasktime.codec.rows import from_row, to_row
from tasktime.domain.sample import Outcome, Sample
from tasktime.settings import task_types_of
from tasktime.task_types import task_type
from tests.support.server import SAMPLE

SIZES = {"wait_seconds": 900, "idle_seconds": 7}
OWN = {"task_type": "dub", "model": "voice", "gpu_name": "G", "gpu_vram": 8, "duration_seconds": 2}


@pytest.fixture(autouse=True)
def task_types(monkeypatch):
    monkeypatch.setattr(task_type, "FIELD_NAMES", task_type.FIELD_NAMES - SIZES.keys())
    Path("tasktime.toml").write_text(f"[task_types.dub]\nsizes = {list(SIZES)}")
    return task_types_of(Settings(task_types=[TaskType("dub", list(SIZES))]))


def exported(tasktime, table):
    assert tasktime("import", "-", "--strict", "--json", stdin=table.encode()).json["imported"]
    return list(csv.DictReader(io.StringIO(tasktime("export").out)))


def test_the_flat_field_is_the_size_for_the_type_that_has_it(task_types):
    sample = read_sample(OWN | SIZES, task_types)
    assert (sample.workload.sizes, sample.outcome, sample.conditions) == (SIZES, Outcome(), Conditions())
    assert read_question(OWN | SIZES, task_types).conditions == Conditions()


def test_it_is_the_outcome_or_the_condition_for_every_other_type(task_types):
    sample = read_sample(SAMPLE | {"wait_seconds": 1, "idle_seconds": 7}, task_types)
    assert (sample.outcome.wait_seconds, sample.conditions.idle_seconds, sample.workload.extra_sizes) == (1, 7, ())


def test_a_row_keeps_both_and_flat_fields_keep_the_size():
    sample = Sample(
        model=Model("voice"),
        workload=Workload.of("dub", **SIZES),
        gpu=Gpu("G", 8),
        duration_seconds=2,
        outcome=Outcome(wait_seconds=1),
        conditions=Conditions(idle_seconds=3),
    )
    assert from_row(to_row(sample)) == sample
    assert sample_fields(sample).items() >= SIZES.items()


def test_one_column_serves_each_row_by_its_type(tasktime):
    table = "task_type,model,gpu_name,gpu_vram,completion_tokens,wait_seconds,duration_seconds\n"
    rows = exported(tasktime, table + "dub,voice,G,8,,900,2\nllm,qwen,G,8,50,0.5,2")
    assert [row["wait_seconds"] for row in rows] == ["900", "0.5"]


def test_an_alias_of_the_field_never_fills_the_size(tasktime):
    table = "task_type,model,gpu_name,gpu_vram,idle_seconds,queue_time_s,duration_seconds\n"
    (row,) = exported(tasktime, table + "dub,voice,G,8,7,1,2")
    assert (row["wait_seconds"], row["idle_seconds"]) == ("0", "7")
