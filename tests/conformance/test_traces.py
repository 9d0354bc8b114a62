"""The backtest on public traces: Relay's recorded scores, and the adaptive policy's targets."""

import csv

import pytest

from benchmarks.accuracy import load, targets
from tasktime import Settings
from tasktime.backtesting.replay import replay
from tests.support.environment import shared


def baselines():
    with (shared("traces") / "baselines.csv").open() as file:
        rows = list(csv.DictReader(file))
    names = list(rows[0])[2:]
    return {(r["trace"], r["method"]): {name: float(r[name]) if r[name] else None for name in names} for r in rows}


def test_the_backtest_command_reproduces_relays_scores(tasktime):
    recorded = {trace: scores for (trace, method), scores in baselines().items() if method == "relay"}
    results = tasktime("backtest", "--policy", "relay", "--json", *(shared(f"traces/{t}.csv") for t in recorded)).json
    for result, expected in zip(results, recorded.values(), strict=True):
        for name, score in expected.items():
            assert result[name] == (score if score is None else pytest.approx(score, rel=0.05)), (result["trace"], name)


def test_the_adaptive_policy_meets_its_targets():
    peers = {}
    for (trace, method), scores in baselines().items():
        peers.setdefault(trace, {})[method] = scores
    traces = {trace: load(shared(f"traces/{trace}.csv")) for trace in peers}
    assert [target for target in targets(traces, peers) if target.missed] == []


def test_requests_without_a_budget_are_seldom_killed():
    trace = load(shared("traces/llm_vllm_batched.csv"))
    assert replay(trace, Settings(target_miss_rate=0.01)).effect.killed_percent <= 1.2
    assert replay(trace, Settings(policy="relay")).effect.killed_percent > 5
