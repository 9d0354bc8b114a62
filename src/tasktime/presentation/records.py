"""A record as pages and commands show it."""

from typing import NamedTuple, Self

from tasktime.domain.answers import RecordSummary
from tasktime.domain.sample import LIMITS
from tasktime.estimation import views
from tasktime.estimation.adaptive.record import AdaptiveRecord
from tasktime.estimation.adaptive.unknowns import Levels
from tasktime.estimation.engine import Engine
from tasktime.estimation.records import Record
from tasktime.estimation.scorecard import MISS_MEMORY
from tasktime.presentation import speeds, units
from tasktime.presentation.misses import Misses, target_of
from tasktime.presentation.search import Search
from tasktime.presentation.speeds import Coefficient, Speed
from tasktime.settings import Settings

_NOTABLE_CHANGE = 1.25


class RecordView(NamedTuple):
    number: int
    summary: RecordSummary
    misses: Misses
    coefficients: list[Coefficient]
    speeds: list[Speed]
    first_token_limit: float | None
    stall_limit: float | None

    @classmethod
    def of(cls, engine: Engine, number: int) -> Self:
        summary, fitted = engine.record(number), engine.catalog.by_number[number]
        card = fitted.scorecard
        scored = min(card.tasks, MISS_MEMORY)
        misses = Misses(round(card.miss_rate * scored), scored, target_of(engine.settings))
        coefficients = speeds.coefficients(summary, engine.task_types[summary.task_type], fitted)
        limits = _silence_limits(fitted, engine.settings)
        return cls(number, summary, misses, coefficients, speeds.speeds(coefficients, card.usual), *limits)

    @property
    def timeouts_by_limit(self) -> list[str]:
        """Empty unless a silence has ended a task."""
        counts = self.summary.timeouts_by_limit
        passed = [limit for limit in LIMITS if counts.get(limit)]
        return [] if passed == ["whole_task"] else [f"{counts[limit]:,} {limit.replace('_', ' ')}" for limit in passed]

    @property
    def not_told_apart(self) -> str:
        """The terms that tasks have had, and whose cost is assumed all the same."""
        causes = [each.term.cause for each in self.coefficients if each.basis == speeds.NOT_TOLD_APART]
        return ", ".join(causes).replace("_", " ")

    @property
    def change(self) -> str:
        """Empty unless tasks have lately become much slower or faster."""
        ratio = self.summary.speed_change
        if ratio is None or 1 / _NOTABLE_CHANGE < ratio < _NOTABLE_CHANGE:
            return ""
        return f"{units.times(ratio)} slower lately" if ratio > 1 else f"{units.times(1 / ratio)} faster lately"


def _silence_limits(record: Record, settings: Settings) -> tuple[float | None, float | None]:
    """Before the first output and after it, each once it is learned. Load, a model load and tools are left out."""
    if not (isinstance(record, AdaptiveRecord) and (silences := record.silences.get(False))):
        return None, None
    levels = Levels.of(settings)
    first, stall = (
        min(each.lengthened(max(each.base_limit(0), settings.min_silence_seconds)), settings.max_timeout_seconds)
        if len(each.window) >= min(levels.enough, levels.kept)
        else None
        for each in (silences.first, silences.stall)
    )
    return first, stall


def find(engine: Engine, text: str = "", order: str = "name") -> list[int]:
    """The numbers of the records that a search for the text finds."""
    search, records = Search(text), views.records_by(engine, order)
    return [r.number for r in records if search.finds(r.task_type, units.task_type(r.task_type), r.gpu, r.model)]
