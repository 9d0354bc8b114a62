"""The constants that shape estimates, deadlines and verdicts. `python -m benchmarks ablation` varies each."""

from msgspec import Struct


class Tuning(Struct, frozen=True, kw_only=True):
    """A *spread* is a record's usual absolute log error. The fit's variances are in units of one task's noise."""

    short_memory: float = 0.05
    """The weight of the newest task in what must follow a change quickly."""
    long_memory: float = 0.01
    """Its weight in what describes the usual task."""

    steady_drift: float = 0.003
    """The variance by which the steady filter expects the overall speed to move with each task."""
    restless_drift: float = 10.0
    """The variance by which the restless filter expects each weight to move."""
    first_doubt: float = 100.0
    """The variance of a term's share of the duration, when a task first exercises it."""
    huber_spreads: float = 2.0
    """An error beyond this many spreads counts for less in the fit."""
    outlier_ratio: float = 5.0
    """A task this many times off is held back from the fit. An error counts as at most this many spreads."""

    first_spread: float = 0.3
    """The spread of a record before its second task."""
    least_spread: float = 0.006
    """Added to every error, since a run of tasks that take just the same time promises little."""
    cushion_spreads: float = 4.0
    """How many spreads a deadline adds at a miss rate of 1%."""
    tail_exponent: float = 0.65
    """The cushion grows with 1 / the miss rate to this power, since real errors have a heavy tail."""
    jitter: float = 0.25
    """Short jobs meet the same delays as the usual job, so this share of its cushion goes to every job."""
    growth: float = 1.2
    """A job k times the largest seen is allowed k to this power times as long."""

    quantile_step: float = 1.5
    """A tracked quantile grows this many times with each miss."""
    widest: float = 12.0
    """The cushioned time widens at most this many times. A task that times out even then has hung."""
    backoff_step: float = 3.0
    """A task or an output that was cut short is taken to have wanted this many times more."""
    nearly: float = 0.9
    """A timeout before this share of our deadline was the caller's own."""

    headroom: float = 2.0
    """A deadline allows for a rising load to go this many times as fast, and this many times as high, as seen."""
    arrivals: float = 3.0
    """Where tasks overlap, a deadline allows for this many more, and for one more to each this many in flight."""
    crowding: float = 0.7
    """At k times the highest load seen, an estimate is k to this power times as long. A deadline takes k itself."""

    rest_seconds: float = 240.0
    """A worker that was idle for this long may have unloaded its model. Ollama does so after five minutes."""
    least_load_seconds: float = 1.0
    """A shorter delay is no model load. Some servers report a few milliseconds of loading for every request."""
    load_room: float = 2.0
    """A model load is allowed this many times the slowest recent one."""

    worker_ratio: float = 2.5
    """A task this many times slower or faster than the median worker's is out of line."""
    tasks_judged: int = 5
    """A worker's speed and verdict are what all but one of this many of its latest tasks agree on."""


TUNING = Tuning()
