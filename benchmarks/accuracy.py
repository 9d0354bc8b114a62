"""Both policies and three peers over a folder of traces, against the adaptive policy's targets."""

import random
from collections import Counter, defaultdict
from contextlib import closing
from statistics import geometric_mean

from msgspec.structs import asdict

from benchmarks.tables import Target, show, show_targets
from tasktime import Settings
from tasktime.backtesting.replay import replay
from tasktime.backtesting.scores import COLD_ROWS, ScoreTally
from tasktime.settings import task_types_of
from tasktime.sources.timings import HowToRead, Timings

RELAY_BREAKS_DOWN = 1.0
"""A warm error above this flatters every ratio to Relay, so the ratios are also given without such traces."""


def load(path):
    with closing(Timings([str(path)], HowToRead(), {}, task_types_of(Settings()))) as read:
        return list(read.spool.samples())


def load_all(folder):
    return {path.stem: load(path) for path in sorted(folder.glob("*.csv")) if path.stem != "baselines"}


def ours(samples, policy="adaptive", rate=0.01, closed_loop=False):
    return asdict(replay(samples, Settings(policy=policy, target_miss_rate=rate), closed_loop=closed_loop).scores)


def theirs(samples, peer):
    models, seen, tally = defaultdict(peer), Counter(), ScoreTally()
    for sample in samples:
        key, job = (sample.workload.task_type, sample.gpu, sample.model), sample
        model = models[key]
        tally.add(sample.duration_seconds, model.estimate(job), model.deadline(job), cold=seen[key] < COLD_ROWS)
        model.learn(job, sample.duration_seconds)
        seen[key] += 1
    return asdict(tally.scores())


def rivals(traces):
    from benchmarks.peers import PEERS

    return {
        name: {"relay": ours(samples, "relay")} | {method: theirs(samples, peer) for method, peer in PEERS.items()}
        for name, samples in traces.items()
    }


def ratios(scores, peers, name, rival="relay"):
    """Ours over a rival's, for each trace that has the score. A rival of `None` is the best on each trace."""
    return {
        trace: own[name] / min(found[name] for method, found in peers[trace].items() if rival in (None, method))
        for trace, own in scores.items()
        if own[name] is not None
    }


def pooled(scores, name="miss_percent", rows="warm_rows"):
    return sum((s[name] or 0) * s[rows] for s in scores.values()) / sum(s[rows] for s in scores.values())


def worst_misses(scores):
    return max(
        (s["miss_percent"] or 0.0 for s in scores.values() if s["warm_rows"] + s["cold_rows"] >= 500), default=0.0
    )


def targets(traces, peers):
    opened, closed, strict, strict_closed = (
        {name: ours(samples, rate=rate, closed_loop=loop) for name, samples in traces.items()}
        for rate in (0.01, 0.001)
        for loop in (False, True)
    )
    best, error, loss = (
        ratios(opened, peers, "warm_error", None),
        *(ratios(opened, peers, n) for n in ("warm_error", "deadline_loss")),
    )
    sound = [trace for trace in error if peers[trace]["relay"]["warm_error"] <= RELAY_BREAKS_DOWN]
    found = [
        Target("warm error / the best peer's", geometric_mean(best.values()), 0.55),
        Target("the same, on the worst trace", max(best.values()), 1),
        Target("warm error / Relay's", geometric_mean(error.values()), 0.2),
        Target("the same, where Relay's fit does not break down", geometric_mean(error[trace] for trace in sound)),
        Target("cold error / Relay's", geometric_mean(ratios(opened, peers, "cold_error").values()), 0.17),
        Target("deadline loss / Relay's", geometric_mean(loss.values()), 0.45),
        Target("the same, on the worst trace", max(loss.values()), 1.1),
        Target("the same, where Relay's fit does not break down", geometric_mean(loss[trace] for trace in sound)),
    ]
    for loop, usual, default in (("", opened, strict), (", closed loop", closed, strict_closed)):
        found += [
            Target(f"warm misses, %{loop}", pooled(usual), 1.2),
            Target(f"the same, on the worst trace of 500 rows or more{loop}", worst_misses(usual), 2),
            Target(f"warm misses at the default 0.001, %{loop}", pooled(default), 0.2),
            Target(f"cold misses, %{loop}", pooled(usual, "cold_miss_percent", "cold_rows"), 0.5),
        ]
    return found


def _by_trace(scores, peers, name):
    methods, rows = list(next(iter(peers.values()))), []
    for trace, own in scores.items():
        if own[name] is not None:
            values = [own[name], *(peers[trace][method][name] for method in methods)]
            rows.append([trace, *(f"**{value:.3g}**" if value == min(values) else f"{value:.3g}" for value in values)])
    show([name.replace("_", " ").capitalize(), "adaptive", *methods], rows)


def run(folder):
    traces = load_all(folder)
    peers, scores = rivals(traces), {name: ours(samples) for name, samples in traces.items()}
    for name in ("warm_error", "cold_error", "deadline_loss"):
        _by_trace(scores, peers, name)
    shuffled = {name: random.Random(1).sample(samples, len(samples)) for name, samples in traces.items()}
    print("Shuffled copies, to which the targets do not apply:\n")
    show(["Score", "Measured"], [target[:2] for target in targets(shuffled, rivals(shuffled))])
    return show_targets(targets(traces, peers))
