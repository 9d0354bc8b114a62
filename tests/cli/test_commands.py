"""The commands, as a user runs them."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.environment import EXAMPLE
from tests.support.server import SAMPLE

HEADER, ROW = "model,gpu_name,gpu_vram,duration_seconds,completion_tokens\n", "m,G,24,2.5,80\n"


def counts(run):
    return [run.json[name] for name in ("imported", "duplicates", "skipped")]


def test_a_file_read_again_or_grown_adds_only_what_is_new_and_identical_requests_all_count(tasktime, db):
    def imported(text):
        return counts(tasktime("import", "-", "--json", "--db", db, stdin=text.encode()))

    assert [imported(HEADER + ROW * rows) for rows in (2, 2, 5)] == [[2, 0, 0], [0, 2, 0], [3, 2, 0]]
    assert tasktime("records", "--json", "--db", db).json[0]["samples"] == 5


def test_bad_rows_are_listed_by_reason_and_line_and_strict_imports_nothing(tasktime):
    Path("t.csv").write_text(HEADER + ROW + "m,G,24,-1,80\n" + "m,G,24,2.5,many\n" + "m,G,24,0,80\n")
    strict = tasktime("import", "t.csv", "--strict")
    assert (strict.status, Path("tasktime.db").exists()) == (2, False)
    assert "t.csv, lines 3, 5: duration_seconds: must be a positive" in strict.err
    run = tasktime("import", "t.csv")
    assert "Imported 1 sample; 0 duplicates, 3 skipped." in run.out and "line 4: completion_tokens" in run.out


def test_one_unreadable_file_among_several_imports_nothing(tasktime):
    run = tasktime("import", EXAMPLE, "nowhere.csv")
    assert (run.status, Path("tasktime.db").exists()) == (2, False)
    assert run.err == "Error: nowhere.csv: cannot be read: No such file or directory\n"


def test_an_export_is_safe_in_a_spreadsheet_and_reads_back_to_the_same_coefficients(tasktime, serve):
    server, names = serve(), ["=cmd|' /C calc'!A0", "@sum(1)", "'quoted", " padded ", "null", 'a,"b"\nc', "-1", "\t+1"]
    tasktime("import", EXAMPLE)
    rows = [
        SAMPLE | {"model": name, "worker": name, "source": name, "duration_seconds": 1 + n / 7, "finished_at": 2e9 - n}
        for name in names
        for n in range(12)
    ]
    server.post("/v2/samples", [*rows, SAMPLE | {"status": "timeout", "quantization_config": {"a": 1}}])
    server.post(
        "/v2/samples",
        {"task_type": "video", "model": "v", "variant": "x", "gpu_name": "G", "gpu_vram": 8, "duration_seconds": 1e-5},
    )
    exported = tasktime("export").out
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in csv.reader(io.StringIO(exported)) for cell in row)
    assert tasktime("export", "-o", "all.csv").status == 0
    assert counts(tasktime("import", "all.csv", "--json", "--db", "copy.db", "--strict")) == [398, 0, 0]
    for command in ("records", "workers"):
        assert tasktime(command, "--json", "--db", "copy.db").json == tasktime(command, "--json").json
    assert counts(tasktime("import", "all.csv", "--json")) == [0, 398, 0]


def test_estimate_lists_every_gpu_fastest_first(tasktime):
    tasktime("import", stdin=(HEADER + "m,slow,24,9,80\n" * 10 + "m,fast,80,1,80\n" * 10).encode())
    job = ["estimate", "--model", "M", "--max-new-tokens", "80"]
    found = tasktime(*job, "--json").json
    assert [(row["gpu_name"], round(row["seconds"]), row["timeout_seconds"]) for row in found] == [
        ("fast", 1, 60),
        ("slow", 9, 60),
    ]
    assert [round(row["seconds"]) for row in tasktime(*job, "--min-vram", 8, "--json").json] == [5, 1, 9]
    assert "10 samples of this model on slow" in tasktime(*job, "--gpu-name", "slow", "--gpu-vram", 24).out


def test_a_command_without_a_policy_uses_the_stores_and_a_read_changes_nothing(tasktime):
    tasktime("import", EXAMPLE, "--policy", "relay")
    relay = tasktime("records", "--json").json
    assert tasktime("records", "--json", "--policy", "adaptive").json != relay
    assert tasktime("records", "--json").json == tasktime("records", "--json", "--policy", "relay").json == relay


def test_forget_shows_how_many_and_asks(tasktime):
    tasktime("import", EXAMPLE, "--worker", "w")
    forget = ["forget", "--model", "SmolLM2-135M", "--worker", "w"]
    assert "Found 153 samples" in tasktime(*forget, stdin=b"n\n").out
    assert (tasktime(*forget).status, tasktime("forget").status) == (2, 2)
    assert tasktime("forget", "--before", "2020-01-01", "--json").json == {"matched": 0, "forgotten": 0}
    assert "Forgot 153 samples" in tasktime(*forget, stdin=b"y\n").out
    assert [record["model"] for record in tasktime("records", "--json").json] == ["smollm2-360m"]


def test_backtest_says_what_each_deadline_would_have_done(tasktime):
    durations = [float(row["duration_seconds"]) for row in csv.DictReader(EXAMPLE.read_text().splitlines())]
    run = tasktime("backtest", EXAMPLE, "--fixed-timeout", 2)
    assert f"Your fixed timeout would have killed {sum(seconds > 2 for seconds in durations)} of 300" in run.out
    assert "adaptive would have killed 0 of 300" in run.out and "smollm2-360m on AMD" in run.out
    assert not Path("tasktime.db").exists()


def test_a_backtests_deadlines_use_the_budget_and_not_the_real_output(tasktime):
    rows = "".join(f"m,G,24,{tokens},{tokens},1000\n" for tokens in [1, 2, 3] * 20)
    trace = (HEADER.strip() + ",max_new_tokens\n" + rows).encode()
    (result,) = tasktime("backtest", "--policy", "relay", "--json", stdin=trace).json
    assert result["slack"] == pytest.approx(2, rel=0.01)
    assert result["deadlines"]["median_timeout_seconds"] == pytest.approx(2000, rel=0.01)


def test_settings_come_from_flags_then_variables_then_the_file(tasktime, monkeypatch):
    def timeout(*flags):
        return tasktime("estimate", "--model", "m", "--gpu-name", "G", "--gpu-vram", 8, "--json", *flags).json[0][
            "timeout_seconds"
        ]

    Path("tasktime.toml").write_text("max_timeout_seconds = 100")
    assert timeout() == 100
    monkeypatch.setenv("TASKTIME_MAX_TIMEOUT_SECONDS", "200")
    assert (timeout(), timeout("--max-timeout-seconds", 300)) == (200, 300)


@pytest.mark.parametrize(
    ("variable", "value", "named"),
    [
        ("TASKTIME_POLCY", "relay", "TASKTIME_POLCY: unknown setting polcy; did you mean policy?"),
        ("TASKTIME_TARGET_MISS_RATE", "2", "target_miss_rate: must be at most 0.5 (see TASKTIME_TARGET_MISS_RATE)"),
        ("TASKTIME_PORT", "http", "TASKTIME_PORT"),
        ("TASKTIME_WORKER_TOKEN", "secret", "TASKTIME_TOKEN"),
    ],
)
def test_an_unknown_or_invalid_setting_stops_start_up_with_its_name(tasktime, monkeypatch, variable, value, named):
    monkeypatch.setenv(variable, value)
    run = tasktime("serve")
    assert run.status == 2 and named in run.err and "secret" not in run.err


def test_names_are_text_in_the_terminal(tasktime):
    tasktime("import", stdin=json.dumps(SAMPLE | {"model": "[red]x\x1b[2j", "worker": "[/oops]"}).encode())
    assert "[red]x\\x1b[2j" in tasktime("records").out and "[/oops]" in tasktime("workers").out


def test_the_library_and_the_help_load_no_web_framework_or_database_driver():
    code = "import sys, tasktime.cli; print({'litestar', 'granian', 'sqlalchemy', 'psycopg'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"


def test_an_output_never_replaces_the_store_or_the_input(tasktime):
    Path("t.csv").write_text(HEADER + ROW)
    tasktime("import", "t.csv")
    assert (
        tasktime("export", "-o", "tasktime.db").status == tasktime("backtest", "t.csv", "--report", "t.csv").status == 2
    )
    assert counts(tasktime("import", "t.csv", "--json")) == [0, 1, 0]


def test_unread_columns_are_named_and_a_file_read_another_way_gets_a_warning(tasktime):
    Path("t.csv").write_text(HEADER.strip() + ",Host\n" + ROW.strip() + ",box\n")
    assert "not read (--column names one): Host" in tasktime("import", "t.csv").out
    assert "tasktime forget --source t.csv" in tasktime("import", "t.csv", "--column", "worker=Host").out


def test_estimate_takes_the_task_type_from_the_known_model(tasktime):
    tasktime("import", stdin=b"model,gpu,vram,duration_s,batch_size,width,height,steps\nsdxl,G,8,3,6,512,512,1")
    assert tasktime("estimate", "--model", "SDXL", "--json").json[0]["seconds"] == pytest.approx(3)


def test_a_long_table_has_every_row_in_line(tasktime):
    tasktime("import", stdin=(HEADER + "".join(f"m{number},G,24,2.5,80\n" for number in range(250))).encode())
    lines = [line for line in tasktime("records").out.splitlines() if "(cold)" in line]
    assert len(lines) == 250 and len({line.index("(cold)") for line in lines}) == 1
