"""Both policies and two peers over traces of servers at work, against the targets."""

from statistics import geometric_mean

from benchmarks.accuracy import Runs, by_trace, miss_targets, range_targets, ratios, rivals, show_apart
from benchmarks.tables import Target, show, show_targets
from benchmarks.traces import load_all
from tasktime import Settings
from tasktime.backtesting.timeline import End, timeline
from tasktime.estimation.engine import Engine

SIZED = {"sd_flux": (0.08, 1.0), "video_framepack": (0.075, 1.0), "speech_revolab": (0.29, None)}
"""The limits on the warm error and the deadline loss of the traces whose rows do not overlap."""


def blamed(samples):
    """How many workers end with a verdict other than `normal`. All of these traces' workers are healthy."""
    engine = Engine(Settings(target_miss_rate=0.01))
    for event in timeline(samples):
        if isinstance(event, End):
            engine.learn(event.sample)
    return sum(engine.worker(name).verdict != "normal" for name in engine.workers)


def load_targets(runs, peers, verdicts):
    error, loss = (ratios(runs.opened, peers, name, None).values() for name in ("warm_error", "deadline_loss"))
    return [
        *miss_targets(runs, at_the_default=0.3),
        Target("warm error / the best peer's", geometric_mean(error), 0.7),
        Target("deadline loss / the best peer's", geometric_mean(loss), 0.33),
        Target("workers given a verdict other than `normal`", sum(verdicts[name] for name in runs.opened), 0),
        *range_targets(runs.opened),
    ]


def sized_targets(scores):
    found = []
    for trace, (error, loss) in SIZED.items():
        found.append(Target(f"`{trace}`: warm error", scores[trace]["warm_error"], error))
        found.append(Target(f"`{trace}`: deadline loss", scores[trace]["deadline_loss"], loss))
    return found + range_targets({trace: scores[trace] for trace in SIZED})


def run(folder):
    from benchmarks.peers import SERVING_PEERS

    traces = load_all(folder)
    peers, runs = rivals(traces, SERVING_PEERS), Runs.of(traces)
    for name in ("warm_error", "deadline_loss", "miss_percent"):
        by_trace(runs.opened, peers, name)
    names = ["slack", "within_range_percent"]
    rows = [
        [trace, own["warm_rows"], *(own[name] for name in names), *(run[trace]["miss_percent"] for run in runs[1:3])]
        for trace, own in runs.opened.items()
    ]
    show(["Trace", "Warm rows", "Slack", "Within the range, %", "Misses, closed loop, %", "Misses at 0.001, %"], rows)
    verdicts = {name: blamed(samples) for name, samples in traces.items() if name not in SIZED}
    found = show_apart(lambda part: load_targets(part, peers, verdicts), runs.only(verdicts))
    return found + show_targets(sized_targets(runs.opened))
