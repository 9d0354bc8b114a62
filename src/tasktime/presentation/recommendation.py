"""What a backtest says that its reader should do.

Deadlines are weighed by two things: the honest tasks that they kill, and how long a hung task holds its GPU.
"""

from typing import NamedTuple

from msgspec.structs import replace

from tasktime.backtesting.comparison import Comparison
from tasktime.backtesting.scores import COLD_ROWS, Effect
from tasktime.presentation import units
from tasktime.presentation.misses import Misses, target_of
from tasktime.settings import Settings

LEAST_WARM_TASKS = 100
_APPLIED = ("timeout_multiplier", "min_timeout_seconds", "max_timeout_seconds", "max_worker_slowdown")
"""Settings that shape deadlines. The command repeats those that the backtest was given."""


class Option(NamedTuple):
    """One way of setting deadlines, and what it would have done. A fixed timeout has no `settings`."""

    settings: Settings | None
    effect: Effect

    @property
    def name(self) -> str:
        if self.settings is None:
            return f"your fixed timeout of {units.duration(self.effect.median_timeout_seconds)}"
        target = target_of(self.settings)
        return f"the {self.settings.policy} policy" + (f" with a target of {units.percent(target)}" if target else "")

    @property
    def misses(self) -> Misses:
        return Misses(self.effect.killed, self.effect.tasks, target_of(self.settings) if self.settings else None)

    @property
    def held_seconds(self) -> float:
        return self.effect.warm_mean_timeout_seconds

    def beats(self, other: "Option") -> bool:
        """It is no worse on either count, and better on one."""
        ours, theirs = (self.effect.killed, self.held_seconds), (other.effect.killed, other.held_seconds)
        return ours != theirs and ours[0] <= theirs[0] and ours[1] <= theirs[1]

    def in_words(self) -> str:
        killed = f"{self.misses.counts} honest tasks ({self.misses.rate})"
        return f"would have killed {killed}, and let a hung task hold its GPU for {units.duration(self.held_seconds)}"


class Recommendation(NamedTuple):
    headline: str
    reasons: list[str]
    option: Option | None = None

    @property
    def command(self) -> str | None:
        settings = self.option.settings if self.option else None
        if settings is None:
            return None
        flags = {"policy": settings.policy}
        if target := target_of(settings):
            flags["target_miss_rate"] = f"{target:.10g}"
        changed = [name for name in _APPLIED if getattr(settings, name) != getattr(Settings(), name)]
        flags |= {name: f"{getattr(settings, name):.10g}" for name in changed}
        return " ".join(["tasktime serve", *(f"--{name.replace('_', '-')} {value}" for name, value in flags.items())])


def policies(comparison: Comparison) -> list[Option]:
    return [Option(result.settings, result.effect) for result in comparison.results]


def targets(comparison: Comparison) -> list[Option]:
    """The adaptive policy at each miss rate, the highest first."""
    adaptive = replace(comparison.results[0].settings, policy="adaptive", timeout_multiplier=None)
    return [Option(replace(adaptive, target_miss_rate=rate), effect) for rate, effect in comparison.trade_off.items()]


def recommend(comparison: Comparison) -> Recommendation:
    first = comparison.results[0]
    if first.scores.warm_rows < LEAST_WARM_TASKS:
        reason = (
            f"The first {COLD_ROWS} tasks of each GPU and model only warm its record up. A recommendation needs "
            f"{LEAST_WARM_TASKS} tasks beyond those, and this file has {first.scores.warm_rows}."
        )
        return Recommendation("This file is too small to support a recommendation.", [reason])
    fixed = Option(None, comparison.fixed) if comparison.fixed else None
    best = _best(comparison, fixed)
    reasons = [f"On this file it {best.in_words()} on average."]
    if best is fixed:
        reasons.append("At the target that was set, no policy does better on both counts.")
    elif fixed:
        reasons.append(f"In comparison, {fixed.name} {fixed.in_words()}.")
    headline = f"{'Keep' if best is fixed else 'Use'} {best.name}."
    return Recommendation(headline, [*reasons, *_cautions(comparison, best)], best)


def _best(comparison: Comparison, fixed: Option | None) -> Option:
    """The highest target, up to the one that was set, that keeps to the one that was set; unless something beats it."""
    wanted, tried = comparison.results[0].settings.target_miss_rate, policies(comparison)
    careful = [each for each in targets(comparison) if (each.misses.target or 0) <= wanted] or tried
    kept = [each for each in careful if not each.misses._replace(target=wanted).is_over_target]
    best = kept[0] if kept else min(careful, key=lambda each: each.effect.killed)
    rivals = [each for each in tried if each.misses.target is None]
    if fixed and fixed.beats(best):
        rivals = [each for each in [*rivals, *careful] if each.beats(fixed)] or [fixed]
    return min((each for each in rivals if each.beats(best)), key=lambda each: each.held_seconds, default=best)


def _cautions(comparison: Comparison, best: Option) -> list[str]:
    first, misses, cautions = comparison.results[0], best.misses, []
    if misses.is_over_target:
        cautions.append("That is over the target. Look at the misses below before you enforce these deadlines.")
    elif misses.target and misses.target * misses.tasks < 1:
        cautions.append(
            f"{misses.tasks:,} tasks are too few to confirm a rate as low as {units.percent(misses.target)}."
        )
    if first.effect.median_timeout_seconds <= first.settings.min_timeout_seconds:
        cautions.append(
            f"Most learned deadlines sit at the minimum of {units.duration(first.settings.min_timeout_seconds)}. "
            "To free a GPU sooner, run the backtest again with a lower --min-timeout-seconds."
        )
    return cautions
