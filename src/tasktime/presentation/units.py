"""Numbers as people say them."""

import math

from tasktime.backtesting.scores import Effect
from tasktime.domain.answers import RecordSummary
from tasktime.task_types.registry import TaskTypes

NOTHING = "–"


def number(value: float | None) -> str:
    """Three significant digits, without an exponent where one can be avoided."""
    if value is None:
        return NOTHING
    if abs(value) >= 1e12 or 0 < abs(value) < 1e-6:
        return f"{value:.2g}"
    return f"{value:,.{max(2 - math.floor(math.log10(abs(value))), 0)}f}" if value else "0"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    for unit, size in (("h", 3600), ("min", 60)):
        if abs(seconds) >= 2 * size:
            return f"{_trimmed(seconds / size)} {unit}"
    return f"{_trimmed(round(seconds, 4))} s"


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{_trimmed(float(f'{100 * share:.2g}'))}%"


def off_by(log_error: float | None) -> str:
    """A mean absolute log error as a percentage: ln 2 is 100%."""
    return NOTHING if log_error is None else percent(math.expm1(min(log_error, 100)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def speeds(record: RecordSummary, task_types: TaskTypes) -> list[tuple[str, str]]:
    """Each coefficient that a sample has exercised, as a number and its unit, such as `41.2 output tokens/s`."""
    shown = []
    for term in task_types[record.task_type].linear:
        if term.cause in record.terms_seen:
            cost = record.coefficients[term.public_name] / term.published_scale * term.display_scale
            value = number(round(cost, 4)) if not term.is_rate else number(1 / cost) if cost else "∞"
            shown.append((value, term.label))
    return shown


def in_words(effect: Effect) -> str:
    killed = f"{effect.killed:,} of {counted(effect.tasks, 'honest task')} ({percent(effect.killed_percent / 100)})"
    median, mean = duration(effect.median_timeout_seconds), duration(effect.warm_mean_timeout_seconds)
    held = f"{median} (median; mean after warm-up {mean})"
    return f"would have killed {killed}. A hung task would have held its GPU for {held}."


def _trimmed(value: float) -> str:
    text = number(value)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text
