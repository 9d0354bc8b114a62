"""Charts as inline SVG. They hold numbers only, never a user's text, and take their colours from the page."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import pygal
from markupsafe import Markup

from tasktime.backtesting.comparison import Comparison
from tasktime.backtesting.scores import Effect
from tasktime.estimation.scorecard import Point
from tasktime.presentation import units

Mark = dict[str, Any]

_TIME_TICKS = (1e-3, 0.01, 0.1, 0.3, 1, 3, 10, 30, 120, 600, 1800, 7200, 21_600, 86_400)
_FINE_TIME_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 40, 60, 120, 300, 600, 1200, 2400, 3600, 7200)


def accuracy(points: Sequence[Point]) -> Markup:
    """Estimate against actual duration, both on logarithmic axes."""
    pairs = [(p.duration_seconds, p.estimate_seconds) for p in points if not p.timed_out]
    if not pairs:
        return Markup()
    span, ticks = _time_axis([value for pair in pairs for value in pair])
    chart = _chart("Actual duration", "Estimate", span, ticks, span, ticks)
    chart.add("", [(edge, edge) for edge in span], show_dots=False)
    dots = [_mark(_log(a), _log(e), f"took {units.duration(a)}, estimated {units.duration(e)}") for a, e in pairs]
    chart.add("", dots, stroke=False)
    return _svg(chart, "Scatter plot of each task's estimate against its actual duration")


def deadlines_over_time(points: Sequence[Point], numbers: Sequence[int] | None = None) -> Markup:
    """Each duration with a stem up to its deadline: by time where the tasks have times, else in order."""
    if not points:
        return Markup()
    xs: Sequence[float] = [point.finished_at for point in points]
    name: Callable[[float], str] = _clock(max(xs) - min(xs))
    title = "Finished at (UTC)"
    if min(xs) <= 0 or len(set(xs)) <= len(xs) / 2 or max(xs) - min(xs) < 5:
        xs, name, title = numbers or range(1, len(points) + 1), lambda x: f"{x:,.0f}", "Task, in order"
    low, high = min(xs), max(max(xs), min(xs) + 4)
    marks = [
        {"value": low + (high - low) * step / 4, "label": name(low + (high - low) * step / 4)} for step in range(5)
    ]
    span, ticks = _time_axis([value for p in points for value in (p.duration_seconds, p.timeout_seconds)])
    pad = (high - low) / 40
    chart = _chart(title, "Duration and deadline", (low - pad, high + pad), marks, span, ticks)
    placed = sorted(zip(xs, points, strict=True))

    def dots(chosen: Iterable[tuple[float, Point]]) -> list[Mark]:
        return [_mark(x, _log(p.duration_seconds), _allowed(p)) for x, p in chosen]

    stems = [(x, y) for x, p in placed for y in (_log(p.duration_seconds), _log(p.timeout_seconds), None)]
    chart.add("", stems, show_dots=False, allow_interruptions=True)
    chart.add("", dots((x, p) for x, p in placed if not _missed(p)), stroke=False)
    chart.add("", dots((x, p) for x, p in placed if _missed(p)), stroke=False, dots_size=5)
    return _svg(chart, f"Durations and their deadlines over time; {sum(map(_missed, points))} missed")


def trade_off(comparison: Comparison) -> Markup:
    """Honest tasks killed against the time for which a hung task holds its GPU."""
    adaptive, fixed = comparison.trade_off, [comparison.fixed] if comparison.fixed else []
    relay = [result.effect for result in comparison.results if result.settings.policy == "relay"]
    effects = [*adaptive.values(), *fixed, *relay]
    span, ticks = _time_axis([effect.warm_mean_timeout_seconds for effect in effects])
    most = max(*(effect.killed_percent for effect in effects), 0.1)
    step = next(size for size in (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25) if most <= 4 * size)
    marks = [{"value": step * index, "label": f"{step * index:g}%"} for index in range(5)]
    chart = _chart(
        "A hung task holds its GPU for (mean after warm-up)",
        "Honest tasks killed",
        span,
        ticks,
        (-step / 4, 4.2 * step),
        marks,
    )

    def dot(name: str, effect: Effect) -> Mark:
        return _mark(_log(effect.warm_mean_timeout_seconds), effect.killed_percent, f"{name} {units.in_words(effect)}")

    targets = [dot(f"adaptive at {rate:g}", effect) for rate, effect in adaptive.items()]
    chart.add("", [target["value"] for target in targets], show_dots=False)
    chart.add("", targets, stroke=False, dots_size=5)
    chart.add("", [dot("your fixed timeout", effect) for effect in fixed], stroke=False, dots_size=5)
    chart.add("", [dot("relay", effect) for effect in relay], stroke=False, dots_size=5)
    return _svg(chart, "Share of honest tasks killed against the mean deadline; the table has the same numbers")


def _allowed(point: Point) -> str:
    return f"{units.duration(point.duration_seconds)} of {units.duration(point.timeout_seconds)} allowed"


def _missed(point: Point) -> bool:
    return point.timed_out or point.duration_seconds > point.timeout_seconds


def _log(seconds: float) -> float:
    return math.log10(min(max(seconds, 1e-3), 1e9))


def _mark(x: float, y: float, label: str) -> Mark:
    return {"value": (x, y), "label": label}


def _clock(span_seconds: float) -> Callable[[float], str]:
    pattern = (
        "%d %b %Y"
        if span_seconds > 4e5
        else "%d %b %H:%M"
        if span_seconds > 4e4
        else "%H:%M"
        if span_seconds > 600
        else "%H:%M:%S"
    )
    return lambda seconds: datetime.fromtimestamp(seconds, UTC).strftime(pattern)


def _time_axis(seconds: Sequence[float]) -> tuple[tuple[float, float], list[Mark]]:
    low, high = _log(min(seconds)) - 0.2, _log(max(seconds)) + 0.2
    candidates = _FINE_TIME_TICKS if high - low < 2.4 else _TIME_TICKS
    ticks = [tick for tick in candidates if low <= math.log10(tick) <= high] or [10 ** ((low + high) / 2)]
    ticks = ticks[:: math.ceil(len(ticks) / 8)]
    return (low, high), [{"value": math.log10(tick), "label": units.duration(tick)} for tick in ticks]


def _chart(
    x_title: str,
    y_title: str,
    x_span: tuple[float, float],
    x_ticks: list[Mark],
    y_span: tuple[float, float],
    y_ticks: list[Mark],
) -> Any:
    return pygal.XY(
        width=480,
        height=340,
        margin=6,
        margin_right=28,
        x_title=x_title,
        y_title=y_title,
        xrange=x_span,
        range=y_span,
        x_labels=x_ticks,
        y_labels=y_ticks,
        show_legend=False,
        show_x_guides=True,
        truncate_label=-1,
        dots_size=2.6,
        style=pygal.style.Style(label_font_size=13, major_label_font_size=13, title_font_size=13),
        css=[],
        js=[],
        no_prefix=True,
        disable_xml_declaration=True,
    )


def _svg(chart: Any, description: str) -> Markup:
    svg: str = chart.render(is_unicode=True)
    # Pygal's tooltips need its script. A `title` gives the browser's own.
    svg = re.sub(r"<!--.*?-->|<defs>.*?</defs>|<title>.*?</title>", "", svg, flags=re.DOTALL)
    svg = re.sub(r'<desc class="label">(.*?)</desc>', r"<title>\1</title>", svg)
    svg = re.sub(r"<desc[^>]*>.*?</desc>|<desc[^>]*/>| xmlns(:\w+)?=\"[^\"]*\"", "", svg)
    return Markup(svg.replace("<svg", f'<svg role="img" aria-label="{description}"', 1))
