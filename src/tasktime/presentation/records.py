"""A record as pages and commands show it."""

from typing import NamedTuple, Self

from tasktime.domain.answers import RecordSummary
from tasktime.estimation import views
from tasktime.estimation.engine import Engine
from tasktime.estimation.scorecard import MISS_MEMORY
from tasktime.presentation import speeds, units
from tasktime.presentation.misses import Misses, target_of
from tasktime.presentation.search import Search
from tasktime.presentation.speeds import Coefficient, Speed

_NOTABLE_CHANGE = 1.25


class RecordView(NamedTuple):
    number: int
    summary: RecordSummary
    misses: Misses
    coefficients: list[Coefficient]
    speeds: list[Speed]

    @classmethod
    def of(cls, engine: Engine, number: int) -> Self:
        summary, fitted = engine.record(number), engine.catalog.by_number[number]
        card = fitted.scorecard
        scored = min(card.tasks, MISS_MEMORY)
        misses = Misses(round(card.miss_rate * scored), scored, target_of(engine.settings))
        coefficients = speeds.coefficients(summary, engine.task_types[summary.task_type], fitted)
        return cls(number, summary, misses, coefficients, speeds.speeds(coefficients, card.usual))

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


def find(engine: Engine, text: str = "", order: str = "name") -> list[int]:
    """The numbers of the records that a search for the text finds."""
    search, records = Search(text), views.records_by(engine, order)
    return [r.number for r in records if search.finds(r.task_type, units.task_type(r.task_type), r.gpu, r.model)]
