"""Both policies and three peers over traces of tasks that run one after another, against the targets."""

import random
from collections import Counter, defaultdict
from statistics import geometric_mean
from typing import NamedTuple

from msgspec.structs import asdict

from benchmarks.tables import Target, show
from benchmarks.traces import load_all
from tasktime import Conditions, Settings, Workload
from tasktime.backtesting.replay import hindsight_scores, key_of
from tasktime.backtesting.scores import COLD_ROWS, ScoreTally
from tasktime.backtesting.timeline import End, timeline

HELD_OUT = {"load_fleet", "load_prefix", "llm_splitwise", "llm_vision_mlx", "sd_cpu", "sd_mlenergy"}
"""The traces that the constants were not tuned on."""
RELAY_BREAKS_DOWN = 1.0
"""A warm error above this flatters every ratio to Relay, so the ratios are also given without such traces."""


class PeersJob(NamedTuple):
    workload: Workload
    conditions: Conditions
    worker: str | None
    tokens_in_flight: float


def ours(samples, policy="adaptive", rate=0.01, closed_loop=False):
    settings = Settings(policy=policy, target_miss_rate=rate)
    return asdict(hindsight_scores(samples, settings, closed_loop=closed_loop).overall.scores())


def theirs(samples, peer):
    """By the rule that scores us: asked at the start, taught at the finish."""
    models, finished, tally = defaultdict(peer), Counter(), ScoreTally()
    running, tokens = {}, Counter()
    for event in timeline(sample for sample in samples if not sample.timed_out):
        sample = event.sample
        key, size = key_of(sample), sample.workload.sizes.get("input_tokens", 0)
        if isinstance(event, End):
            models[key].learn(running.pop(id(event.start)), sample.duration_seconds)
            finished[key] += 1
            tokens[sample.worker] -= size
            continue
        job = running[id(event)] = PeersJob(sample.workload, event.conditions, sample.worker, tokens[sample.worker])
        tokens[sample.worker] += size
        model = models[key]
        tally.add(sample.duration_seconds, model.estimate(job), model.deadline(job), cold=finished[key] < COLD_ROWS)
    return asdict(tally.scores())


def rivals(traces, peers):
    return {
        name: {"relay": ours(samples, "relay")} | {method: theirs(samples, peer) for method, peer in peers.items()}
        for name, samples in traces.items()
    }


class Runs(NamedTuple):
    """Our scores by trace, at a target of 1% and at the default, in an open and in a closed loop."""

    opened: dict
    closed: dict
    strict: dict
    strict_closed: dict

    @classmethod
    def of(cls, traces):
        ways = [(rate, loop) for rate in (0.01, 0.001) for loop in (False, True)]
        return cls(*[{name: ours(rows, "adaptive", *way) for name, rows in traces.items()} for way in ways])

    def only(self, names):
        return Runs(*[{name: scores for name, scores in run.items() if name in names} for run in self])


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


def targets(runs, peers):
    opened = runs.opened
    best, error, loss = (
        ratios(opened, peers, "warm_error", None),
        *(ratios(opened, peers, n) for n in ("warm_error", "deadline_loss")),
    )
    sound = [trace for trace in error if peers[trace]["relay"]["warm_error"] <= RELAY_BREAKS_DOWN]
    found = [
        Target("warm error / the best peer's", geometric_mean(best.values()), 0.57),
        Target("the same, on the worst trace", max(best.values()), 1),
        Target("warm error / Relay's", geometric_mean(error.values()), 0.2),
        Target("the same, where Relay's fit does not break down", geometric_mean(error[trace] for trace in sound)),
        Target("cold error / Relay's", geometric_mean(ratios(opened, peers, "cold_error").values()), 0.17),
        Target("deadline loss / Relay's", geometric_mean(loss.values()), 0.47),
        Target("the same, on the worst trace", max(loss.values()), 1.1),
        Target("the same, where Relay's fit does not break down", geometric_mean(loss[trace] for trace in sound)),
    ]
    return found + miss_targets(runs, at_the_default=0.2) + range_targets(opened)


def miss_targets(runs, at_the_default):
    found = []
    for loop, usual, default in (("", runs.opened, runs.strict), (", closed loop", runs.closed, runs.strict_closed)):
        found += [
            Target(f"warm misses, %{loop}", pooled(usual), 1.2),
            Target(f"the same, on the worst trace of 500 rows or more{loop}", worst_misses(usual), 2),
            Target(f"warm misses at the default 0.001, %{loop}", pooled(default), at_the_default),
            Target(f"cold misses, %{loop}", pooled(usual, "cold_miss_percent", "cold_rows"), 0.5),
        ]
    return found


def range_targets(scores):
    within = [own["within_range_percent"] for own in scores.values() if own["warm_rows"]]
    return [
        Target("warm rows within the range, %, on the lowest trace", min(within), at_least=70),
        Target("the same, on the highest", max(within), 90),
    ]


def show_apart(targets_of, runs):
    """Each score on all traces, on those that were tuned on, and on those that were held out."""
    names = runs.opened.keys()
    columns = [targets_of(runs.only(part)) for part in (names, names - HELD_OUT, names & HELD_OUT)]
    rows = [
        [whole.name, whole.value, tuned.value, held.value, whole.limit]
        for whole, tuned, held in zip(*columns, strict=True)
    ]
    show(["Score", "All", "Tuned on", "Held out", "Target"], rows)
    return columns[0]


def by_trace(scores, peers, name):
    methods, rows = list(next(iter(peers.values()))), []
    for trace, own in scores.items():
        if own[name] is not None:
            values = [own[name], *(peers[trace][method][name] for method in methods)]
            rows.append(
                [
                    trace + " (held out)" * (trace in HELD_OUT),
                    *(f"**{value:.3g}**" if value == min(values) else f"{value:.3g}" for value in values),
                ]
            )
    show([name.replace("_", " ").capitalize(), "adaptive", *methods], rows)


def run(folder):
    from benchmarks.peers import PEERS

    traces = load_all(folder)
    peers, runs = rivals(traces, PEERS), Runs.of(traces)
    for name in ("warm_error", "cold_error", "deadline_loss"):
        by_trace(runs.opened, peers, name)
    shuffled = {name: random.Random(1).sample(samples, len(samples)) for name, samples in traces.items()}
    print("Shuffled copies, to which the targets do not apply:\n")
    show(["Score", "Measured"], [target[:2] for target in targets(Runs.of(shuffled), rivals(shuffled, PEERS))])
    return show_apart(lambda part: targets(part, peers), runs)
