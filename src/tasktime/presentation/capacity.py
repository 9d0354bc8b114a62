"""A capacity plan in words, cells and charts, which the command, its report and the dashboard share."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tasktime.domain.capacity import CapacityPlan, Fleet, GpuCount, Percentiles
from tasktime.presentation import axes, units
from tasktime.presentation.charts import Chart, Dot, Series
from tasktime.presentation.job_form import Input
from tasktime.task_types.definition import Definition

_KEY = (
    "Times run from a job's arrival, so waiting is included. Busy is the mean traffic over the most that the fleet can "
    "serve, and headroom is how much more traffic it takes before the goal breaks. Costs are in the currency of the "
    "prices, for GPUs that are paid for all month. Tokens count input and output. "
    "A guess rests on too few samples of the model on that GPU, and an extrapolated fleet meets loads or sizes "
    "never seen. The simulation leaves out a machine's slow spells, so real times are often longer: plan with a margin."
)
_LITTLE_HEADROOM = 0.1
COSTS = "Each, an hour", "Cost a month", "Per 1,000 tasks", "Per million tokens"
_ASKED_OF_AN_LLM, _TEXTS = ("input_tokens", "completion_tokens"), ("gpus", "slots", "rate", "model", "dtype")
_PERIODS = ("a second", 1), ("a minute", 60), ("an hour", 3600)


class Row(NamedTuple):
    fleet: Fleet
    cells: dict[str, str]
    """By the column's title. A fleet that cannot meet the goal has none."""
    marks: list[str]


class PlanView:
    key = _KEY

    def __init__(self, plan: CapacityPlan) -> None:
        self.plan, self._share = plan, f"{100 * plan.goal.share:g}%"
        fleets = [fleet for fleet in (*plan.fleets, plan.mix) if fleet]
        fleets.sort(key=lambda each: (not each.meets_goal, each.cost_per_month is None, each.cost_per_month or 0))
        self.rows = [Row(fleet, self._cells(fleet), _marks(fleet)) for fleet in fleets]
        self.titles = list(dict.fromkeys(title for row in self.rows for title in row.cells))

    @property
    def traffic(self) -> str:
        plan = self.plan
        grown = f" after growth by {plan.growth:g}×" if plan.growth != 1 else ""
        unit, seconds = next(
            each for each in _PERIODS if plan.arrivals_per_second * each[1] >= 1 or each == _PERIODS[-1]
        )
        rate = units.number(plan.arrivals_per_second * seconds)
        models = plan.models[0] if len(plan.models) == 1 else f"{len(plan.models)} models"
        tokens = f", averaging {plan.tokens_per_task:,.0f} tokens in and out" if plan.tokens_per_task else ""
        return f"{units.counted(plan.arrivals, 'arrival')} for {models}{tokens}, at a mean of {rate} {unit}{grown}"

    @property
    def goal(self) -> str:
        goal = self.plan.goal
        parts = ("done", goal.within_seconds), ("with a first token", goal.first_token_seconds)
        return ", and ".join(f"{self._share} {what} within {units.duration(most)}" for what, most in parts if most)

    @property
    def headline(self) -> str:
        """A guess is no ground for a purchase, so the cheapest measured fleet is named beside it."""
        met, cheapest = [row.fleet for row in self.rows if row.fleet.meets_goal], self.plan.cheapest
        if not met:
            return "No fleet of these GPUs was found to meet the goal."
        if cheapest is None:
            return f"The goal is met by {', or by '.join(map(_marked, met))}."
        headline = f"Cheapest: {_marked(cheapest)}, at {units.number(cheapest.cost_per_month)} a month."
        if (cheapest.headroom or 0) < _LITTLE_HEADROOM:
            headline += f" It has under {_LITTLE_HEADROOM:.0%} of headroom."
        sure = next((each for each in met if not _marks(each) and each.cost_per_month is not None), cheapest)
        if _marks(cheapest) and sure is not cheapest:
            headline += f" Cheapest by measurements alone: {sure.name}, at {units.number(sure.cost_per_month)}."
        return headline

    def charts(self) -> Iterator[Chart]:
        """For each kind of GPU and each part of the goal."""
        goal = self.plan.goal
        for fleet in (row.fleet for row in self.rows):
            trials = [trial for trial in fleet.trials if trial.keeps_up]
            for what, most, times in (
                ("done", goal.within_seconds, [trial.seconds for trial in trials]),
                ("have a first token", goal.first_token_seconds, [trial.first_token_seconds for trial in trials]),
            ):
                if most and trials:
                    points = dict(zip([trial.count for trial in trials], times, strict=True))
                    yield _chart(fleet.gpus[0], f"{self._share} {what} within", most, points)

    def _cells(self, fleet: Fleet) -> dict[str, str]:
        if not (fleet.seconds and fleet.first_token_seconds):
            return {}
        cells = {"Slots": " + ".join(str(each.slots) for each in fleet.gpus), **self._percentiles(fleet.seconds)}
        if self.plan.goal.first_token_seconds:
            cells[f"First token, {self._share}"] = units.duration(fleet.first_token_seconds.at_goal)
        cells |= {"Busy": _floored(fleet.utilization), "Headroom": f"+{_floored(fleet.headroom)}"}
        if fleet.model_loads_per_thousand_tasks:
            cells["Tasks that load"] = units.percent(fleet.model_loads_per_thousand_tasks / 1000)
        if fleet.cost_per_month is None:
            return cells
        costs = fleet.cost_per_month, fleet.cost_per_thousand_tasks, fleet.cost_per_million_tokens
        prices = " + ".join(f"{each.price_per_hour:,g}" for each in fleet.gpus)
        texts = [prices, *[units.number(cost) for cost in costs if cost is not None]]
        return cells | dict(zip(COSTS, texts, strict=False))

    def _percentiles(self, times: Percentiles) -> dict[str, str]:
        by_share = {0.5: times.p50, 0.95: times.p95, 0.99: times.p99, self.plan.goal.share: times.at_goal}
        return {f"{100 * share:g}% in": units.duration(seconds) for share, seconds in sorted(by_share.items())}


def _floored(share: float | None) -> str:
    """Rounded down, so that a fleet which keeps up is never 100% busy."""
    return f"{math.floor(100 * (share or 0)):,}%"


def _marks(fleet: Fleet) -> list[str]:
    return ["a guess"] * fleet.is_guess + ["extrapolated"] * fleet.basis.extrapolated


def _marked(fleet: Fleet) -> str:
    return fleet.name + (f" ({', '.join(marks)})" if (marks := _marks(fleet)) else "")


def _chart(gpus: GpuCount, title: str, goal_seconds: float, points: dict[int, float]) -> Chart:
    needed, x = gpus.count, axes.from_zero("GPUs", max(*points, 4))
    dots = {
        count: Dot(
            count, axes.log_seconds(seconds), f"{units.counted(count, 'GPU')}\n{title} {units.duration(seconds)}"
        )
        for count, seconds in points.items()
    }
    goal = axes.log_seconds(goal_seconds)
    series = [
        Series("goal", "guide", [Dot(x.min, goal), Dot(x.max, goal)]),
        Series("simulated", "adaptive", list(dots.values())),
    ]
    if needed:
        series.append(
            Series("fewest that meet it", "fixed", [Dot(needed, dots[needed].y, dots[needed].tip, f"{needed:,}")])
        )
    described = "; ".join(f"{count:,}: {units.duration(seconds)}" for count, seconds in points.items())
    y = axes.durations(title, [goal_seconds, *points.values()])
    return Chart(gpus.gpu_name, f"{title}, by the number of GPUs. {described}.", x, y, series)


def form_of(definition: Definition, given: Mapping[str, str], errors: Mapping[str, str]) -> dict[str, list[Input]]:
    """The dashboard's form, by the title of each group of fields."""
    sizes = [size for size in definition.sizes if definition.name != "llm" or size in _ASKED_OF_AN_LLM]
    groups = {
        "Goal": {
            "within_seconds": "Done within, s",
            "first_token_seconds": "First token within, s",
            "share": "Of jobs, %",
        },
        "GPUs": {"gpus": "Cards and hourly prices", "slots": "Jobs at once on each"},
        "Traffic": {"rate": "Arrivals a second", "growth": "Times as many", "model": "Model"}
        | {name: units.field(name) for name in ("dtype", *sizes)},
    }
    values = {"share": "95", "growth": "1", **given}
    return {
        title: [
            Input(name, label, values.get(name, ""), name not in _TEXTS, errors.get(name), name in errors)
            for name, label in labels.items()
        ]
        for title, labels in groups.items()
    }
