"""Tables as people really save them."""

import gzip

import pytest

from tasktime import InvalidInput, SdWorkload

CLEAN = "model,gpu_vram,duration_seconds,completion_tokens,model_switched\nmodèle,24,1.5,1200,1\nmodèle,24,0.25,7,0\n"
GPU_NAME = {"gpu_name": "G"}

VARIANTS = {
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-le"),
    "Windows encoding": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "title and blank rows": "Timings of our model, March\n\n" + CLEAN.replace("\n", "\n,,,,\n"),
    "upper case": CLEAN.upper(),
    "padding": CLEAN.replace(",", " , "),
    "joined files": CLEAN.replace("1200,1\n", "1200,1\n" + CLEAN.split()[0] + "\n"),
    "aliases": 'Model Name,VRAM,Latency (ms),Output Tokens,Model Switched\nmodèle,24GB,"1,500.0","1,200",yes\n'
    "modèle,24 GB,250,7.0,FALSE",
    "units in the cells": CLEAN.replace("duration_seconds", "latency").replace("1.5", "1.5 s").replace("0.25", "250ms"),
}


def numbers(samples):
    return [(s.model, s.gpu, s.duration_seconds, s.workload) for s in samples]


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_a_variant_reads_like_the_clean_file(read, content):
    samples, skipped = read(content, fields=GPU_NAME)
    assert (numbers(samples), skipped) == (numbers(read(CLEAN, fields=GPU_NAME)[0]), [])
    assert [(s.duration_seconds, s.workload.completion_tokens) for s in samples] == [(1.5, 1200), (0.25, 7)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("model,latency,output_tokens\nm,120,5", "--column 'duration_ms=latency'"),
        ("model;latency_ms;output_tokens\nm;1.249;5", "--decimal-mark"),
        ("model,secs_taken,output_tokens\nm,1,5", "no column gives the duration"),
        ("model,duration_s,words\nm,1,5", "--column completion_tokens=NAME"),
        ("duration_s,output_tokens\n1,5", "--model"),
        ("model,duration_s,steps,width,height\nm,1,5,64,64", "--num-images"),
        ("model,duration_s,output_tokens,timestamp\nm,1,5,01/02/2026", "day first or month first"),
        ("model,duration_s,output_tokens,Output Tokens\nm,1,5,6", "two columns"),
        ("model,duration_s,output_tokens\nm,1,5,6", "needs quotes"),
        ('duration_s,output_tokens,model\n1,5,m\n1,5,"m\n1,5,m', "line 3: a quote is opened and never closed"),
        ("just some words", "no known format"),
        (b"PK\x03\x04rest", "save it as CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_gets_a_message_with_its_cause(read, content, cause):
    with pytest.raises(InvalidInput) as refusal:
        read(content)
    assert cause in str(refusal.value)


def test_flags_answer_those_questions(read):
    (sample,), _ = read(
        "model;took;n\nm;1.249;5", columns=["duration_ms=took", "completion_tokens=n"], decimal_mark=","
    )
    assert sample.duration_seconds == 1.249
    fields = {"gpu_name": "G", "gpu_vram": 8, "num_images": 1}
    (sample,), _ = read("model,duration_s,steps,width,height\nm,1,5,64,32", fields=fields)
    assert sample.workload == SdWorkload(num_images=1, image_width=64, image_height=32, steps=5)


def test_start_and_end_give_the_duration_and_rows_come_in_time_order(read):
    rows = ["m,2026-01-05 10:00:09,2026-01-05T11:00:10+01:00,1", "m,1767607200000,1767607202500,2"]
    samples, _ = read("\n".join(["model,start_time,end_time,output_tokens", *rows]))
    assert [(s.duration_seconds, s.finished_at) for s in samples] == [(2.5, 1_767_607_202.5), (1, 1_767_607_210)]


def test_an_http_status_says_how_a_request_ended(read):
    samples, (failed,) = read("model,status,duration_s,output_tokens\nm,200,1,5\nm,500,,\nm,504,60,")
    assert ([s.timed_out for s in samples], failed.lines, failed.bad) == ([False, True], [3], False)


def test_full_width_digits_are_digits(read):
    wide = "m,１．５,１２００,２０２６－０１－０５ １０：００：００,２００,１"  # noqa: RUF001
    titles = "model,duration_s,output_tokens,end_time,status,model_switched\n"
    (sample,), _ = read(titles + wide)
    assert (sample.duration_seconds, sample.workload.completion_tokens, sample.finished_at) == (1.5, 1200, 1767607200)


def test_a_flag_wins_over_an_alias_and_loses_to_our_own_name(read):
    flags = {"gpu_name": "G", "gpu_vram": 24, "model": "given"}
    (aliased,), _ = read("checkpoint,vram_gb,duration_s,output_tokens\nepoch-3,5.62,1,5", fields=flags)
    (named,), _ = read("model,gpu_vram,duration_s,output_tokens\nm,8,1,5", fields=flags)
    assert [(s.model.name, s.gpu.vram) for s in (aliased, named)] == [("given", 24), ("m", 8)]


def test_a_table_that_only_resembles_a_known_format_stays_a_table(read):
    text = "model,call_type,type,trace_id,startTime,endTime,prompt_tokens,output_tokens\n"
    (sample,), _ = read(text + "m,chat,chain,t1,1767607200,1767607202,9,5")
    assert (sample.duration_seconds, sample.workload.completion_tokens) == (2, 5)


def test_a_row_of_totals_is_no_request(read):
    samples, (skipped,) = read("model,duration_s,output_tokens\nm,1,5\nm,2,9\nTotal:,3,14")
    assert (len(samples), skipped.lines, skipped.bad) == (2, [4], False)


def test_a_column_of_timeouts_does_not_change_how_the_durations_are_read(tasktime):
    table = b'model,gpu_name,gpu_vram,completion_tokens,duration_seconds,timeout_seconds\nm,G,8,9,1.234,"1,200"'
    assert tasktime("import", "-", "--strict", "--json", stdin=table).json["imported"] == 1
    assert ",1.234," in tasktime("export").out
