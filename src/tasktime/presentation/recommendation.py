"""What a backtest says that its reader should do.

Deadlines are weighed by two things: the tasks that they kill, and how long a hung task holds its GPU. Both are taken
over all the tasks, since the long deadlines of the warm-up are what spares its tasks.
"""

from typing import NamedTuple

from msgspec.structs import replace

from tasktime.backtesting.comparison import Comparison
from tasktime.backtesting.scores import COLD_ROWS, Effect
from tasktime.presentation import units
from tasktime.presentation.misses import Misses, target_of
from tasktime.settings import Settings

LEAST_WARM_TASKS = 100
_ALIKE = 1.1
"""Holds within this factor of each other are no reason to allow more kills."""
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
    def target(self) -> float | None:
        return target_of(self.settings) if self.settings else None

    @property
    def allowed_share(self) -> float:
        """Of honest tasks killed. A policy with no target promises nothing, and one's own timeout adds no risk."""
        return (self.target or 1.0) if self.settings else 0.0

    @property
    def misses(self) -> Misses:
        """Among the tasks that finished. A target is for those, since a logged timeout may have hung."""
        effect = self.effect
        finished = effect.tasks - effect.killed_timeouts - effect.unknown
        return Misses(effect.killed - effect.killed_timeouts, finished, self.target)

    @property
    def held_seconds(self) -> float:
        return self.effect.mean_timeout_seconds

    def beats(self, other: "Option") -> bool:
        """It is no worse on either count, and better on one, whatever the logged timeouts needed."""
        ours = self.effect.killed + self.effect.unknown, self.held_seconds
        theirs = other.effect.killed, other.held_seconds
        return ours != theirs and ours[0] <= theirs[0] and ours[1] <= theirs[1]

    def in_words(self) -> str:
        held = units.duration(self.held_seconds)
        return f"would have killed {units.killed(self.effect)}, and let a hung task hold its GPU for {held}"


class Recommendation(NamedTuple):
    headline: str
    reasons: list[str]
    option: Option | None = None
    risk: str = ""
    """The one of the reasons that must stand wherever the command does."""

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
    wanted = _on_target(comparison)
    rivals = [*targets(comparison), *policies(comparison), *filter(None, [fixed])]
    best = _unbeaten(wanted, rivals)
    reasons = [f"On this file it {best.in_words()} on average.", *_passed_over(best, rivals)]
    if best is not wanted:
        reasons.append(f"It is no worse on either count than {wanted.name}, which {wanted.in_words()}.")
    if fixed and best is not fixed:
        reasons.append(f"In comparison, {fixed.name} {fixed.in_words()}.")
    headline, risk = f"{'Keep' if best is fixed else 'Use'} {best.name}.", ""
    if (best.target or 0) > first.settings.target_miss_rate:
        risk = (
            f"This target lets deadlines kill {units.percent(best.target)} of honest tasks if your traffic changes. "
            f"Stay at {units.percent(wanted.target)} if you cannot accept that."
        )
        reasons.append(risk)
    return Recommendation(headline, [*reasons, *_cautions(comparison, best, wanted)], best, risk)


def _on_target(comparison: Comparison) -> Option:
    """The highest target, up to the one that was set, that keeps to the one that was set."""
    wanted = comparison.results[0].settings.target_miss_rate
    careful = [each for each in targets(comparison) if (each.target or 0) <= wanted] or policies(comparison)
    kept = [each for each in careful if not each.misses._replace(target=wanted).is_over_target]
    return kept[0] if kept else min(careful, key=lambda each: each.effect.killed)


def _unbeaten(option: Option, rivals: list[Option]) -> Option:
    """Among it and those that beat it, the most careful of those that hold about the least."""
    better = [option, *(each for each in rivals if each.beats(option))]
    least = min(each.held_seconds for each in better)
    alike = [each for each in better if each.held_seconds <= _ALIKE * least]
    return min(alike, key=lambda each: (each.effect.killed, each.allowed_share, each.held_seconds))


def _passed_over(best: Option, rivals: list[Option]) -> list[str]:
    """Why not the row that looks better in the tables, if there is one."""
    shorter = [each for each in rivals if each.held_seconds < best.held_seconds]
    tempting = [each for each in shorter if each.effect.killed <= best.effect.killed]
    if not tempting:
        return []
    rival = min(tempting, key=lambda each: (each.held_seconds, each.allowed_share))
    why = (
        "So small a gain is not worth the risk of more kills."
        if rival.beats(best)
        else "But that may kill more of the tasks whose lengths are unknown."
    )
    return [f"{rival.name.capitalize()} would have held it for {units.duration(rival.held_seconds)}. {why}"]


def _cautions(comparison: Comparison, best: Option, wanted: Option) -> list[str]:
    first, misses, cautions = comparison.results[0], best.misses, []
    if remark := units.logged_timeouts(first.log):
        cautions.append(f"{remark} If they were honest, real deadlines will grow longer than these.")
    if best.settings and best.settings.policy == "relay" and len(comparison.results) > 1:
        adaptive, relay = (units.off_by(result.at_start.warm_error) for result in comparison.results)
        cautions.append(
            f"This weighs only deadlines on the whole task. Its estimates were {relay} off, against {adaptive} for the "
            "adaptive policy, and it gives no limits on silence."
        )
    if wanted.effect.warm_mean_timeout_seconds < min(best.held_seconds, best.effect.warm_mean_timeout_seconds):
        cautions.append(
            f"The warm-up decides this. After it, {wanted.name} would have held a GPU for only "
            f"{units.duration(wanted.effect.warm_mean_timeout_seconds)}. Importing this file first skips the warm-up."
        )
    if misses.is_over_target:
        cautions.append("It missed its target. Look at the misses below before you enforce these deadlines.")
    elif best.target and (aim := min(best.target, first.settings.target_miss_rate)) * misses.tasks < 1:
        cautions.append(f"{misses.tasks:,} tasks are too few to confirm a rate as low as {units.percent(aim)}.")
    if first.effect.median_timeout_seconds <= first.settings.min_timeout_seconds:
        cautions.append(
            f"Most learned deadlines sit at the minimum of {units.duration(first.settings.min_timeout_seconds)}. "
            "To free a GPU sooner, run the backtest again with a lower --min-timeout-seconds."
        )
    return cautions
