"""The adaptive policy with each of its constants changed in turn, on the traces that it was tuned on."""

import math
from statistics import geometric_mean

from msgspec.structs import replace

from benchmarks.accuracy import HELD_OUT, load_all, ours, pooled
from benchmarks.tables import show
from tasktime.estimation.tuning import TUNING

ROWS = 2000
"""Of each trace."""
OTHERWISE = {
    "short_memory": 0.01,
    "long_memory": 0.05,
    "steady_drift": 0.0,
    "restless_drift": 0.0,
    "first_doubt": 1.0,
    "huber_spreads": math.inf,
    "outlier_ratio": math.inf,
    "first_spread": 0.03,
    "least_spread": 1e-6,
    "cushion_spreads": 2.0,
    "tail_exponent": 0.0,
    "jitter": 0.0,
    "growth": 0.0,
    "quantile_step": 1.0001,
    "widest": 1.5,
    "backoff_step": 1.0,
    "nearly": 0.0,
    "headroom": 0.0,
    "arrivals": 1.0,
    "crowding": 0.0,
    "load_room": 1.0,
}
"""For each constant, the value that switches its idea off, or else one well away from its own."""
BY_SCENARIO = {"rest_seconds", "least_load_seconds", "worker_ratio", "tasks_judged"}
"""These traces have no unannounced load and no fleet. The scenarios in tests/estimation hold these."""


def _scores(alone, loaded, tuning):
    """A closed loop, since some constants act only on timeouts."""
    found = []
    for traces in (alone, loaded):
        scores = {name: ours(samples, closed_loop=True, tuning=tuning) for name, samples in traces.items()}
        warm = [own for own in scores.values() if own["warm_rows"]]
        found += [geometric_mean(own[name] for own in warm) for name in ("warm_error", "deadline_loss")]
        found.append(pooled(scores))
    strict = {name: ours(samples, rate=0.001, closed_loop=True, tuning=tuning) for name, samples in alone.items()}
    return [*found, pooled(strict)]


def run(traces, serving):
    assert OTHERWISE.keys() | BY_SCENARIO == set(TUNING.__struct_fields__)
    alone = {name: samples[:ROWS] for name, samples in load_all(traces).items() if name not in HELD_OUT}
    loaded = {
        name: rows[:ROWS]
        for name, rows in load_all(serving).items()
        if name.startswith("load_") and name not in HELD_OUT
    }
    titles = [f"{score}, {where}" for where in ("alone", "under load") for score in ("Error", "Loss", "Misses %")]
    changes = [("none", TUNING)] + [
        (f"`{name}` {getattr(TUNING, name):g} → {value:g}", replace(TUNING, **{name: value}))
        for name, value in OTHERWISE.items()
    ]
    rows = ([change, *_scores(alone, loaded, tuning)] for change, tuning in changes)
    show(["Change", *titles, "Misses % at 0.001, alone"], rows)
    return []
