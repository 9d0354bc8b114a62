"""The adaptive policy with one part switched off at a time."""

from statistics import geometric_mean
from unittest.mock import patch

from benchmarks.accuracy import load_all, ours, pooled, ratios, worst_misses
from benchmarks.tables import show
from tasktime.estimation.adaptive import extent, fit, margin, policy, record

PARTS = {
    "nothing": (fit, {"DRIFTS": fit.DRIFTS}),
    "all filters but the steady one": (fit, {"DRIFTS": fit.DRIFTS[:1]}),
    "the two speed filters": (fit, {"DRIFTS": fit.DRIFTS[::3]}),
    "the restless filter": (fit, {"DRIFTS": fit.DRIFTS[:3]}),
    "Huber's weight": (fit, {"HUBER_SPREADS": 1e9}),
    "projection (clip at zero instead)": (fit, {"_constrained": lambda w, *_: tuple(max(x, 0.0) for x in w)}),
    "curvature": (fit.Fit, {"_open_terms": lambda *given, whole=fit.Fit._open_terms: _straight(whole, *given)}),
    "holding back absurd samples": (record, {"ABSURD": 1e30}),
    "borrowing": (policy, {"borrow": lambda *_: None}),
    "room beyond the range seen": (extent.Extent, {"bound": lambda _, w, x, __: extent.dot(w, x)}),
    "room for slow loads": (record, {"LOAD_ROOM": 1, "LOAD_MEMORY": 0}),
    "the cushion for short jobs": (margin, {"JITTER": 0}),
    "the cushion for few samples": (margin, {"FEW_SAMPLES_DOUBT": 0}),
    "widening": (margin.Margin, {"_widening": lambda _: 1.0}),
    "the fleet's caution": (margin, {"MOST_CAUTION": 1}),
    "stretching after timeouts": (margin, {"LONGEST_STRETCH": 1}),
}


def _straight(open_terms, self, definition, features, seconds):
    open_terms(self, definition, features[: len(definition.linear)] + (0.0,) * len(definition.curved), seconds)


def run(folder):
    traces = load_all(folder)
    relay, rows = {name: {"relay": ours(samples, "relay")} for name, samples in traces.items()}, []
    for part, (owner, changes) in PARTS.items():
        fit._layout.cache_clear()
        with patch.multiple(owner, **changes):
            opened = {name: ours(samples) for name, samples in traces.items()}
            closed = {name: ours(samples, closed_loop=True) for name, samples in traces.items()}
            strict = {name: ours(samples, rate=0.001, closed_loop=True) for name, samples in traces.items()}
        means = [
            geometric_mean(ratios(opened, relay, n).values()) for n in ("warm_error", "cold_error", "deadline_loss")
        ]
        rows.append([part, *means, worst_misses(closed), pooled(strict)])
    show(["Without", "Warm error", "Cold error", "Loss", "Worst misses, %", "Misses at 0.001, %"], rows)
    return []
