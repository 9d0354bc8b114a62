"""The search for the fleets that meet a goal: the fewest of each kind of GPU, and the cheapest mix of two.

Every trial plays the same jobs with the same luck, so two fleets differ only in their GPUs.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tasktime.domain import checks
from tasktime.domain.answers import Basis
from tasktime.domain.candidate import checked_slots
from tasktime.domain.capacity import CapacityPlan, Fleet, Goal, GpuCount, Percentiles, Trial
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu, checked_gpu
from tasktime.estimation.engine import Engine
from tasktime.estimation.job_times import Jobs, PlainJob
from tasktime.estimation.serialization import Array
from tasktime.fleet.simulation import MOST_WORKERS, Pool, basis_of, play, utilization

MOST_OFFERS = 20
HOURS_PER_MONTH = 730
FEWEST_ARRIVALS, FEWEST_JOB_TIMES, MOST_REPEATED = 5000, 100, 200_000
"""Workers begin idle, which flatters short traffic. So it is repeated until it has so many arrivals, and lasts so many
times as long as a job, but not beyond the most."""
FEW_ARRIVALS = 100
"""Fewer random arrivals leave their rate in doubt by more than a tenth."""
HEADROOM_PRECISION = 1.02
MOST_MIXES, MOST_FAILURES = 30, 4
"""How many mixes are tried in all, and how many of the same two kinds may fail."""
LEAST_PROMISE = 0.85
"""A mix is tried if its parts add up to this share of what each kind would need alone."""
_CHARTED = 1.25, 1.5, 2.0
_SAMPLED_JOBS = 100
_LEAST_FACTOR, _MOST_FACTOR = 1e-9, 1e9  # keep times and costs finite


class Offer(NamedTuple):
    gpu: Gpu
    price_per_hour: float | None
    slots: int | None


def offers_of(
    engine: Engine, gpus: Sequence[Gpu], prices: Mapping[Gpu, float] | None, slots: int | Mapping[Gpu, int] | None
) -> list[Offer]:
    if not isinstance(gpus, list | tuple) or not 0 < len(gpus) <= MOST_OFFERS:
        raise InvalidInput("gpus", f"must be a list of 1 to {MOST_OFFERS} kinds of GPU")
    kinds = list(dict.fromkeys(map(checked_gpu, gpus)))
    prices, slots_of = prices or {}, slots if isinstance(slots, Mapping) else dict.fromkeys(kinds, slots)
    for field, given in (("prices", prices), ("slots", slots_of)):
        if not isinstance(given, Mapping) or given.keys() - kinds:
            raise InvalidInput(field, "must have as its keys some of the Gpus that are to be considered")
    stated = {gpu: checks.up_to("prices", price, _MOST_FACTOR) for gpu, price in prices.items()}
    return [
        Offer(gpu, stated.get(gpu, engine.hardware.price_per_hour(gpu)), checked_slots(slots_of.get(gpu)))
        for gpu in kinds
    ]


def at_rate(per_second: float, jobs: Sequence[PlainJob], seed: int) -> tuple[Array, list[PlainJob]]:
    """The jobs over and over, arriving independently of each other (a Poisson process) at just that mean rate."""
    count, rng = max(2 * FEWEST_ARRIVALS, len(jobs)), np.random.default_rng([checks.count("seed", seed), 1])
    times = np.cumsum(rng.exponential(size=count))
    times *= (count - 1) / _factor("rate", per_second) / (times[-1] - times[0])
    return times, [jobs[place % len(jobs)] for place in rng.permutation(count).tolist()]


def plan(
    engine: Engine,
    times: Array,
    jobs: Sequence[PlainJob],
    offers: Sequence[Offer],
    goal: Goal,
    *,
    growth: float = 1.0,
    max_gpus: int = MOST_WORKERS,
    seed: int = 0,
    on_trial: Callable[[], None] = lambda: None,
) -> CapacityPlan:
    growth, seed = _factor("growth", growth), checks.count("seed", seed)
    if (max_gpus := checks.count("max_gpus", max_gpus, minimum=1)) > MOST_WORKERS:
        raise InvalidInput("max_gpus", f"must be at most {MOST_WORKERS:,}")
    if len(times) < 2 or not np.ptp(times):
        raise InvalidInput("arrivals", "must come at two different times at least, or they have no rate")
    order = np.argsort(times, kind="stable")
    times, jobs = (times[order] - times.min()) / growth, [jobs[place] for place in order.tolist()]
    gap = float(times[-1]) / (len(times) - 1)
    rounds = _rounds(engine, jobs, gap, offers, goal)
    repeated = (times + gap * len(times) * np.arange(rounds)[:, None]).ravel()
    played = Jobs(engine, jobs * rounds, seed)
    search = _Search(repeated, played, offers, goal, max_gpus, on_trial)
    fleets, notes = [search.fewest_of(kind) for kind in range(len(offers))], list(search.notes())
    if len(times) < FEW_ARRIVALS:
        notes.append(f"The traffic has only {len(times)} arrivals, which say little of its rate and its bursts.")
    return CapacityPlan(
        goal=goal,
        arrivals=len(times),
        arrivals_per_second=1 / gap,
        models=tuple(dict.fromkeys(model.name for model in played.models)),
        tokens_per_task=played.tokens / len(played) or None,
        growth=growth,
        seed=seed,
        fleets=tuple(fleets),
        cheapest=search.cheapest(fleets),
        notes=tuple(notes),
    )


def _factor(field: str, value: object) -> float:
    if not _LEAST_FACTOR <= (number := checks.number(field, value)) <= _MOST_FACTOR:
        raise InvalidInput(field, f"must be from {_LEAST_FACTOR:g} to {_MOST_FACTOR:g}")
    return number


def _rounds(engine: Engine, jobs: list[PlainJob], gap: float, offers: Sequence[Offer], goal: Goal) -> int:
    """How many times the traffic is played."""
    some = Jobs(engine, jobs[:: len(jobs) // _SAMPLED_JOBS + 1], 0)
    seconds = min(max(float(some.on(offer.gpu).alone.mean()) for offer in offers), goal.within_seconds or math.inf)
    wanted = min(max(FEWEST_ARRIVALS, FEWEST_JOB_TIMES * seconds / gap), MOST_REPEATED)
    return max(round(wanted / len(jobs)), 1)


Counts = tuple[tuple[int, int], ...]
"""A fleet: the number of each of its kinds of GPU among the offers, and how many it has of it."""


class _Result(NamedTuple):
    meets_goal: bool
    seconds: Percentiles
    first_token_seconds: Percentiles
    utilization: float
    model_loads: int
    basis: Basis


def _pool(jobs: Jobs, offer: Offer) -> Pool:
    """Only LLM jobs gain from sharing a GPU. That others go one at a time is thus no assumption to warn of."""
    pool = Pool(jobs, offer.gpu, offer.slots)
    pool.states_slots |= pool.slots == 1 and not jobs.tokens
    return pool


def _unusable(pool: Pool) -> str | None:
    """Why no number of such GPUs is worth trying."""
    if too_large := [belief.model.name for belief in pool.beliefs if belief.fits is False]:
        return f"{too_large[0]} does not fit in its memory"
    if unknown := [belief.model.name for belief in pool.beliefs if belief.is_blind]:
        return f"nothing says how fast {unknown[0]} runs on it, so any count would be a blind guess"
    return None


def _is_unscaled(pool: Pool) -> bool:
    """A slow card that is given a fast one's speed would win on its price alone."""
    return any(belief.is_unscaled for belief in pool.beliefs)


class _Search:
    def __init__(
        self, times: Array, jobs: Jobs, offers: Sequence[Offer], goal: Goal, most: int, on_trial: Callable[[], None]
    ) -> None:
        self._times, self._jobs, self._offers, self._goal, self._most = times, jobs, offers, goal, most
        self._pools = [_pool(jobs, offer) for offer in offers]
        self._on_trial, self._tried = on_trial, dict[tuple[Counts, float], _Result]()

    def fewest_of(self, kind: int) -> Fleet:
        pool, goal, demand = self._pools[kind], self._goal, self._utilization(((kind, 1),))
        idle = [float(np.quantile(each * pool.luck, goal.share)) for each in (pool.alone, pool.first_token)]
        if problem := _unusable(pool):
            return self._refused(kind, problem)
        if not goal.is_met_by(*idle):
            too_late = goal.within_seconds is not None and idle[0] > goal.within_seconds
            what, seconds = ("are done", idle[0]) if too_late else ("have a first token", idle[1])
            return self._refused(
                kind, f"too slow: even with a GPU each, {goal.share * 100:g}% {what} only in {seconds:,.1f} s"
            )
        if demand >= self._most:
            needed = f"it takes {math.floor(demand) + 1:,} just to serve the mean rate"
            return self._refused(kind, f"{self._most:,} cannot keep up, so the queue grows without end; {needed}")

        failed, step = math.floor(demand), 1
        while not self._trial(((kind, enough := min(failed + step, self._most)),)).meets_goal:
            if enough == self._most:
                keeps_up = self._trial(((kind, enough),)).utilization < 1
                why = "are too few for the goal" if keeps_up else "cannot keep up, so the queue grows without end"
                return self._refused(kind, f"{enough:,} {why}")
            failed, step = enough, max(2 * step, failed // 4)
        count = self._least((), kind, range(failed + 1, enough))
        for charted in {count - 1, count + 1, *(round(count * factor) for factor in _CHARTED)}:
            if demand < charted <= self._most:
                self._trial(((kind, charted),))
        return replace(self._fleet(((kind, count),)), trials=self._trials(kind))

    def cheapest(self, fleets: list[Fleet]) -> Fleet | None:
        """Mixes that cost less than the best so far are tried, the most promising first."""
        priced = [fleet for kind, fleet in enumerate(fleets) if fleet.meets_goal and self._competes(kind)]
        if not priced:
            return None
        single = min(priced, key=lambda fleet: (fleet.cost_per_month, fleet.is_guess))
        best: Counts = ((fleets.index(single), single.gpus[0].count),)
        failures = Counter[frozenset[int]]()
        for _ in range(MOST_MIXES):
            untried = [
                (promise, mix)
                for promise, mix in self._mixes(fleets, self._price(best) or 0.0)
                if (mix, 1.0) not in self._tried and failures[frozenset(dict(mix))] < MOST_FAILURES
            ]
            if not untried:
                break
            main, (kind, count) = mix = max(untried)[1]
            if self._trial(mix).meets_goal:
                best = main, (kind, self._least((main,), kind, range(1, count)))
            else:
                failures[frozenset(dict(mix))] += 1
        return self._fleet(best) if len(best) > 1 else single

    def notes(self) -> Iterator[str]:
        def names(pools: list[Pool]) -> str:
            return ", ".join(pool.gpu.name for pool in pools)

        pools = [pool for pool in self._pools if not _unusable(pool)]
        if guessed := [pool for pool in pools if not all(belief.basis.samples for belief in pool.beliefs)]:
            yield (
                f"The speed on {names(guessed)} is a guess, which can be off by 2 times or more, and so can the count. "
                "Time one under load before you buy."
            )
        if unscaled := list(filter(_is_unscaled, pools)):
            yield (
                f"Nothing says how to scale the timings of other GPUs to {names(unscaled)}, so they are used as they "
                "are. Such a fleet is never named the cheapest. Describe the model or the card, or time them together."
            )
        if single := [pool for pool in pools if pool.slots == 1 and not pool.states_slots]:
            yield (
                f"No sample shows jobs overlapping on {names(single)}, so each takes one at a time. "
                "For a server that batches, say how many slots it has."
            )
        for pool in pools:
            for chosen, *others in (belief.timed_as for belief in pool.beliefs if len(belief.timed_as) > 1):
                yield (
                    f"On {pool.gpu.name} this plan is for {chosen}, which was timed most, and not for "
                    f"{' or '.join(map(str, others))}. Name a data type to plan for another."
                )
            room = min(belief.room_for_jobs for belief in pool.beliefs)
            if pool.seen < pool.slots and max(room, 1) < pool.slots:
                yield (
                    f"Beside the weights, {pool.gpu.name} has memory for only about {int(room):,} such jobs at once. "
                    f"The plan counts on {pool.slots:,}, so try it with fewer slots."
                )
        if self._jobs.assumes_lengths:
            yield "Nothing says how long some answers are, so each is taken to use its whole budget."
        if len(self._jobs.models) == 1 and pools and not np.ptp(pools[0].alone):
            yield "All the jobs are of one size. If real ones vary, the slowest will take longer than this."
        untimed = [pool for pool in pools if not all(belief.has_timed_first_token for belief in pool.beliefs)]
        if untimed and self._goal.first_token_seconds:
            yield f"No first token was timed on {names(untimed)}, so its time is worked out from whole tasks."
        priced = {offer.gpu for offer in self._offers if offer.price_per_hour is not None}
        if unpriced := [pool for pool in pools if pool.gpu not in priced]:
            yield f"There is no price for {names(unpriced)}, so no cost."

    def _competes(self, kind: int) -> bool:
        """Whether it may be the cheapest, or a part of that."""
        pool = self._pools[kind]
        return self._offers[kind].price_per_hour is not None and not (_unusable(pool) or _is_unscaled(pool))

    def _mixes(self, fleets: list[Fleet], to_beat: float) -> Iterator[tuple[float, Counts]]:
        """Fewer of a kind that meets the goal, with as many of another as cost less than `to_beat` in all.

        Its *promise* is the sum of each part's share of what that kind needs alone. A kind that cannot meet the goal
        alone may still take the small jobs, and is taken to be worth its price.
        """
        needs = [fleet.gpus[0].count / (1 + (fleet.headroom or 0)) for fleet in fleets]
        for main, other in permutations(filter(self._competes, range(len(fleets))), 2):
            main_price, price = (self._offers[kind].price_per_hour or 0.0 for kind in (main, other))
            for count in range(1, fleets[main].gpus[0].count):
                if (left := to_beat * (1 - 1e-9) - count * main_price) <= price:
                    break
                more = int(min(left / price if price else math.inf, self._most - count))
                promise = count / needs[main] + (more / needs[other] if needs[other] else more * price / to_beat)
                mix = (main, count), (other, more)
                if promise >= LEAST_PROMISE and self._utilization(mix) < 1:
                    yield promise, mix

    def _least(self, beside: Counts, kind: int, counts: range) -> int:
        """The first of the counts that meets the goal, given that the one after the last does."""
        return counts.start + bisect_left(counts, True, key=lambda n: self._trial((*beside, (kind, n))).meets_goal)

    def _headroom(self, counts: Counts) -> float:
        """The goal breaks at the latest where the fleet no longer keeps up."""
        holds, breaks = 1.0, 1 / self._utilization(counts)
        while breaks > holds * HEADROOM_PRECISION:
            growth = math.sqrt(holds * breaks)
            holds, breaks = (growth, breaks) if self._trial(counts, growth).meets_goal else (holds, growth)
        return holds - 1

    def _trial(self, counts: Counts, growth: float = 1.0) -> _Result:
        if (counts, growth) not in self._tried:
            played = play(self._times / growth, [self._pools[kind] for kind, count in counts for _ in range(count)])
            shares = 0.5, 0.95, 0.99, self._goal.share
            done, first = (Percentiles(*np.quantile(each, shares).tolist()) for each in played[:2])
            meets_goal = played.keeps_up and self._goal.is_met_by(done.at_goal, first.at_goal)
            result = _Result(meets_goal, done, first, played.utilization, played.model_loads, played.basis())
            self._tried[counts, growth] = result
            self._on_trial()
        return self._tried[counts, growth]

    def _trials(self, kind: int) -> tuple[Trial, ...]:
        found = {
            counts[0][1]: result
            for (counts, growth), result in self._tried.items()
            if growth == 1 and list(dict(counts)) == [kind]
        }
        return tuple(
            Trial(count, each.utilization < 1, each.seconds.at_goal, each.first_token_seconds.at_goal)
            for count, each in sorted(found.items())
        )

    def _utilization(self, counts: Counts) -> float:
        """Without model loads, which only a trial shows."""
        return utilization(self._times, [self._pools[kind].seconds_per_job / count for kind, count in counts])

    def _price(self, counts: Counts) -> float | None:
        prices = [(self._offers[kind].price_per_hour, count) for kind, count in counts]
        known = [price * count for price, count in prices if price is not None]
        return sum(known) if len(known) == len(prices) else None

    def _gpus(self, counts: Counts) -> tuple[GpuCount, ...]:
        parts = [(self._offers[kind], count, self._pools[kind].slots) for kind, count in sorted(counts)]
        return tuple(
            GpuCount(offer.gpu.name, offer.gpu.vram, count, slots, offer.price_per_hour)
            for offer, count, slots in parts
        )

    def _fleet(self, counts: Counts) -> Fleet:
        result, jobs = self._trial(counts), self._jobs
        fleet = Fleet(
            gpus=self._gpus(counts),
            meets_goal=True,
            seconds=result.seconds,
            first_token_seconds=result.first_token_seconds,
            utilization=result.utilization,
            headroom=self._headroom(counts),
            model_loads_per_thousand_tasks=1000 * result.model_loads / len(jobs),
            basis=result.basis,
        )
        if (hourly := self._price(counts)) is None:
            return fleet
        per_job = hourly / 3600 * float(self._times[-1]) / (len(jobs) - 1)
        return replace(
            fleet,
            cost_per_month=hourly * HOURS_PER_MONTH,
            cost_per_thousand_tasks=1000 * per_job,
            cost_per_million_tokens=1e6 * per_job * len(jobs) / jobs.tokens if jobs.tokens else None,
        )

    def _refused(self, kind: int, problem: str) -> Fleet:
        basis = basis_of(self._pools[kind].beliefs)
        return Fleet(
            gpus=self._gpus(((kind, 0),)), meets_goal=False, problem=problem, basis=basis, trials=self._trials(kind)
        )
