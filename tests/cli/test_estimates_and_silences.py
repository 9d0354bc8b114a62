"""What the commands say of a job's distribution, and of a stream's silences."""

from pathlib import Path

import pytest

from tasktime import backtest

HEADER = "model,gpu_name,gpu_vram,input_tokens,completion_tokens,duration_seconds"
STREAMS = HEADER + ",first_token_seconds,longest_gap_seconds,status,limit_passed\n" + "m,G,24,100,80,9,0.5,0.1,,\n" * 60
JOB = ["estimate", "--model", "m", "--input-tokens", 100]


@pytest.fixture
def varied(tasktime):
    """Answers of 100 to 1,000 tokens, at 50 a second."""
    tokens = [100 * (1 + 7 * number % 10) for number in range(200)]
    tasktime("import", stdin="\n".join([HEADER, *(f"m,G,24,100,{n},{n / 50}" for n in tokens)]).encode())
    return lambda *flags: tasktime(*JOB, *flags)


def test_estimate_reads_a_quantile_and_its_chance_from_one_distribution(varied):
    (found,) = varied("--quantile", 0.9, "--json").json
    assert found["quantile_seconds"] == found["high_seconds"] == pytest.approx(19, rel=0.2)
    (found,) = varied("--chance-within", found["quantile_seconds"], "--json").json
    assert found["chance_within"] == pytest.approx(0.9) and "quantile_seconds" not in found
    said = varied("--quantile", 0.95, "--chance-within", 10, "--remaining-after", 12).out
    assert all(title in said for title in ("95% within", "Within 10 s", "Left after 12 s"))
    assert "Silences" not in said


def test_estimate_gives_the_time_left_and_progress_corrects_it(varied):
    flags = [[0], [12], [12, "--progress", 0.25], [12, "--progress", 1]]
    at_start, later, slow, done = (
        varied("--json", "--remaining-after", *f).json[0]["remaining_seconds"] for f in flags
    )
    assert 0 < later < at_start and (slow, done) == (pytest.approx(36), 0)


@pytest.mark.parametrize(
    "flags",
    [
        ["--quantile", 95],
        ["--quantile", "nan"],
        ["--chance-within", 0],
        ["--remaining-after", -1],
        ["--progress", 0.5],
        ["--progress", 2, "--remaining-after", 1],
    ],
)
def test_estimate_names_the_flag_that_is_wrong(tasktime, flags):
    run = tasktime(*JOB, *flags)
    assert run.status == 2 and flags[0] in run.err


def test_records_and_estimates_give_the_first_token_and_the_limits_once_they_are_learned(tasktime):
    tasktime("import", stdin=STREAMS.replace(",0.1,", ",,").encode())
    without_gaps = tasktime("records").out
    assert "first-token limit" in without_gaps and "stall limit" not in without_gaps
    tasktime("import", stdin=(STREAMS + "m,G,24,100,,2,0.5,,timeout,stall\n").encode())
    records, estimate = tasktime("records").out, tasktime(*JOB).out
    for words in ("0.5 s to the first token", "10 s first-token limit", "10 s stall limit"):
        assert words in records and words in estimate
    assert "1 stall" in records


def test_backtest_scores_silences_beside_the_fixed_timeout(tasktime):
    Path("t.csv").write_text(STREAMS + "m,G,24,100,80,9,6,0.1,,\n")
    said = tasktime("backtest", "t.csv", "--fixed-timeout", 5).out
    assert "with limits of 10 s or more, would have killed 0 of 61 honest streams" in said
    assert "as one limit on any silence, would have killed 1 of 61" in said and "no longest gap" not in said
    adaptive, relay = tasktime("backtest", "t.csv", "--fixed-timeout", 5, "--json").json
    assert (adaptive["silences"]["killed"], relay["silences"], relay["fixed_silences"]["killed"]) == (0, None, 1)
    result = backtest("t.csv")[0]
    assert (result.silences.streams, result.fixed_silences) == (61, None)


def test_backtest_says_nothing_of_silences_without_their_columns(tasktime):
    Path("t.csv").write_text(HEADER + "\nm,G,24,100,80,9\n")
    assert "silen" not in tasktime("backtest", "t.csv", "--fixed-timeout", 5).out
    assert backtest("t.csv", fixed_timeout=5)[0].fixed_silences is None
