"""`tasktime plan`"""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("short_plans")
RATE = ["--rate", "30/min", "--model", "llama3.1:8b", "--input-tokens", 500, "--completion-tokens", 200]
HEADER = "started_at,model,gpu_name,gpu_vram,input_tokens,completion_tokens,duration_seconds\n"
LOG = HEADER + "".join(f"{1_700_000_000.5 + 10 * n},m,G,24,100,80,4\n" for n in range(40))


def count(plan):
    return plan["fleets"][0]["gpus"][0]["count"]


def test_a_rate_needs_no_store_and_the_plan_is_marked_as_a_guess(tasktime):
    asked = ["plan", *RATE, "--within", 10, "--gpu", "H100=2.5", "--gpu", "RTX 4090=0.4", "--gpu", "GTX 1650=0.01"]
    said = tasktime(*asked).out
    for words in (
        "for llama3.1:8b, averaging 700 tokens in and out, at a mean of 30.0 a minute",
        "Each, an hour",
        "before you buy",
        "Headroom",
        "plan with a margin",
        "Per million tokens",
        "RTX 4090 (a guess",
        "does not fit",
        "one at a time",
    ):
        assert words in said
    first, again, other = (tasktime(*asked, "--json", "--seed", seed).json for seed in (0, 0, 1))
    assert first == again and first["fleets"] != other["fleets"] and not list(Path().iterdir())


def test_a_log_gives_the_traffic_and_its_timings_are_learned(tasktime):
    plan = tasktime("plan", "-", "--within", 5, "--growth", 9, "--json", stdin=LOG.encode()).json
    assert (count(plan), plan["arrivals"], plan["fleets"][0]["basis"]["samples"]) == (4, 40, 40)


def test_the_history_is_the_traffic_when_none_is_named_and_a_stored_log_is_not_learned_twice(tasktime):
    Path("log.csv").write_text(LOG)
    tasktime("import", "log.csv")
    from_store, from_log = (
        tasktime("plan", *file, "--within", 5, "--gpu", "g=2", "--json").json for file in ([], ["log.csv"])
    )
    assert from_store == from_log and from_store["cheapest"]["cost_per_month"] == 1460
    assert tasktime("plan", "--within", 5, "--days", 95 / 86_400, "--json").json["arrivals"] == 10
    assert count(tasktime("plan", "--within", 500, "--rate", 1.1, "--json").json) == 5
    assert "no job of mm" in tasktime("plan", "--within", 5, "--only", "mm").err


def test_a_log_of_arrivals_alone_can_be_played_with_another_model(tasktime):
    Path("log.csv").write_text("started_at,model,input_tokens,completion_tokens\n0.0,x,300,40\n4.315,x,400,100\n")
    asked = ["--model", "llama3.1:8b", "--gpu", "H100", "--gpu", "L4", "--slots", "L4=2", "--slots", 8, "--within", 30]
    plan = tasktime("plan", "log.csv", *asked, "--json").json
    assert plan["arrivals_per_second"] == pytest.approx(1 / 4.315)
    assert [fleet["gpus"][0]["slots"] for fleet in plan["fleets"]] == [8, 2]
    assert "8B parameters" in plan["fleets"][0]["basis"]["description"]


def test_a_cards_short_name_finds_the_timings_under_its_drivers_name(tasktime):
    log = LOG.replace("G,24", "NVIDIA H100 80GB HBM3,79").encode()
    timed, other = tasktime("plan", "-", "--within", 5, "--gpu=H100=2", "--gpu=L4", "--json", stdin=log).json["fleets"]
    assert (timed["basis"]["samples"], timed["cost_per_month"]) == (40, 1460)
    assert 'unscaled; for a guess from hardware, describe [models."m"]' in other["basis"]["description"]


def test_json_lines_past_the_limit_are_refused_unread(tasktime, monkeypatch):
    monkeypatch.setattr("tasktime.cli.plan.MOST_ARRIVALS", 2)
    Path("log.jsonl").write_text("no row\n" * 3)
    assert "a plan takes at most" in tasktime("plan", "log.jsonl", "--within", 5).err


def test_a_log_past_the_limit_is_refused(tasktime, monkeypatch):
    monkeypatch.setattr("tasktime.cli.plan.MOST_ARRIVALS", 39)
    Path("log.csv").write_text(LOG)
    for source in ("log.csv", "-"):
        run = tasktime("plan", source, "--within", 5, stdin=LOG.encode())
        assert run.status == 2 and "a plan takes at most" in run.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (RATE, "--within: give a goal"),
        (["--within", 5], "name a log"),
        ([*RATE, "--within", 5], "--gpu: name 1 to 20"),
        ([*RATE, "--within", 5, "--gpu", "H100=$2"], "--gpu: an hourly price"),
        ([*RATE, "--within", 5, "--gpu", "H100=nan"], "--gpu"),
        ([*RATE, "--within", 5, "--gpu", "H100=2", "--gpu", "H100=3"], "two prices"),
        ([*RATE, "--within", 5, "--gpu", "Wombat"], "--gpu: the memory of Wombat"),
        ([*RATE, "--within", 5, "--gpu", "H100", "--slots", "L4=2"], "--slots"),
        ([*RATE, "--within", 5, "--gpu", "H100", "--share", 95], "--share"),
        ([*RATE, "--within", 5, "--gpu", "H100", "--rate", "2/week"], "--rate"),
        (["-", "--within", 5, "--gpu", "H100"], "--rate: required"),
    ],
)
def test_bad_input_names_its_flag_and_leaves_no_report(tasktime, flags, words):
    run = tasktime("plan", *flags, "--report", "plan.html", stdin=b"model,completion_tokens\nm,5\nm,6\n")
    assert run.status == 2 and words in run.err and not list(Path().iterdir())
