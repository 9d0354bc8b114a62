"""Charts as data, which `static/charts.js` draws. They hold numbers and our own words, never a user's text."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from tasktime.estimation.scorecard import Point
from tasktime.presentation import axes, units
from tasktime.presentation.axes import Axis, log_seconds

_MARKS = {"on_time": "on time", "load": "model load", "late": "finished late", "timeout": "timed out"}
_MOST_LISTED = 1000


class Dot(Struct, frozen=True, omit_defaults=True):
    x: float
    y: float
    tip: str = ""
    """Shown when it is pointed at or touched."""
    label: str = ""
    """Printed beside it."""


class Series(Struct, frozen=True):
    name: str
    mark: str
    """The script has a shape and a colour for each."""
    dots: list[Dot]


class Chart(Struct, frozen=True):
    title: str
    description: str
    x: Axis
    y: Axis
    series: list[Series]


class ChartedTask(NamedTuple):
    number: int
    point: Point

    @property
    def mark(self) -> str:
        if self.point.missed:
            return "timeout" if self.point.timed_out else "late"
        return "load" if self.point.loaded else "on_time"

    @property
    def event(self) -> str:
        return _MARKS[self.mark] + (", with a model load" if self.point.missed and self.point.loaded else "")

    @property
    def tip(self) -> str:
        point = self.point
        lines = [
            f"{self.event.capitalize()}: {units.duration(point.duration_seconds)}",
            f"Estimate {units.duration(point.estimate_seconds)}, deadline {units.duration(point.timeout_seconds)}",
        ]
        return "\n".join([*lines, f"{units.counted(point.in_flight, 'other')} in flight"] if point.in_flight else lines)


class TaskCharts:
    """The charts of some tasks, each of which comes with its number. `earlier` misses are only listed, as number 0."""

    def __init__(
        self, points: Sequence[tuple[int, Point]], *, timed: bool = True, earlier: Iterable[Point] = ()
    ) -> None:
        self.tasks = [ChartedTask(*pair) for pair in points]
        self.events = [ChartedTask(0, point) for point in earlier]
        self.events += [task for task in self.tasks if task.mark != "on_time"]
        self.listed = self.events[::-1][:_MOST_LISTED]
        moments = [task.point.finished_at for task in self.tasks]
        self.timed = timed and bool(moments) and min(moments) > 0 and max(moments) - min(moments) >= 1
        """Rows that came without times were all given that of their import."""

    def all(self) -> list[Chart]:
        return [chart for chart in (self._deadlines(), self._accuracy(), self._against_load()) if chart]

    def _deadlines(self) -> Chart:
        points = [task.point for task in self.tasks]
        deadlines = [Dot(number, log_seconds(point.timeout_seconds)) for number, point in self.tasks]
        return Chart(
            "Durations and deadlines",
            f"Each task's duration and deadline, in order. {sum(point.missed for point in points):,} missed.",
            axes.in_order(
                [task.number for task in self.tasks], [p.finished_at for p in points] if self.timed else None
            ),
            axes.durations("Duration", [s for p in points for s in (p.duration_seconds, p.timeout_seconds)]),
            [Series("deadline", "deadline", deadlines), *_by_mark(self.tasks, lambda task: task.number)],
        )

    def _accuracy(self) -> Chart:
        seconds = [s for _, point in self.tasks for s in (point.duration_seconds, point.estimate_seconds)]
        x, y = axes.durations("Estimate", seconds), axes.durations("Duration", seconds)
        exact = Series("exact estimate", "guide", [Dot(x.min, x.min), Dot(x.max, x.max)])
        marks = _by_mark(self.tasks, lambda task: log_seconds(task.point.estimate_seconds))
        description = "Each task's duration against its estimate. A task above the line took longer than estimated."
        return Chart("Duration against estimate", description, x, y, [exact, *marks])

    def _against_load(self) -> Chart | None:
        tasks = [task for task in self.tasks if task.point.in_flight is not None]
        if not (most := max((task.point.in_flight or 0 for task in tasks), default=0)):
            return None
        return Chart(
            "Duration against load",
            "Each task's duration against the number of other requests on its worker when it started.",
            axes.from_zero("Other requests in flight at the start", max(most, 4)),
            axes.durations("Duration", [task.point.duration_seconds for task in tasks]),
            _by_mark(tasks, lambda task: task.point.in_flight or 0),
        )


def _by_mark(tasks: Sequence[ChartedTask], x_of: Callable[[ChartedTask], float]) -> list[Series]:
    dots: dict[str, list[Dot]] = {mark: [] for mark in _MARKS}
    for task in tasks:
        dots[task.mark].append(Dot(x_of(task), log_seconds(task.point.duration_seconds), task.tip))
    return [Series(name, mark, dots[mark]) for mark, name in _MARKS.items() if dots[mark]]
