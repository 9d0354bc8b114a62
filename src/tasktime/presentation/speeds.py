"""A record's coefficients as speeds. Only what was measured is given as a number."""

from typing import NamedTuple

from tasktime.domain.answers import RecordSummary
from tasktime.estimation.records import Record
from tasktime.estimation.scorecard import UsualTask
from tasktime.presentation import units
from tasktime.task_types.definition import Definition
from tasktime.task_types.terms import SWITCH, Term

_LEAST_SHARE = 0.01
"""Of the usual task's time. The cost of a smaller term is lost in the noise."""

LEARNED = "learned"
UNSEEN = "assumed: no task has had any of this yet"
NOT_TOLD_APART = "assumed: the tasks so far cannot tell it from another term"
TOO_SMALL = "too small a part of the time to measure"


class Speed(NamedTuple):
    value: str
    unit: str


class Coefficient(NamedTuple):
    term: Term
    published: float
    basis: str

    @property
    def is_learned(self) -> bool:
        return self.basis == LEARNED


def coefficients(record: RecordSummary, definition: Definition, fitted: Record | None) -> list[Coefficient]:
    found = []
    for index, term in enumerate(definition.linear):
        published = record.coefficients[term.public_name]
        if term.cause not in record.terms_seen:
            basis = UNSEEN
        elif term.cause in record.assumed:
            basis = NOT_TOLD_APART
        elif published <= 0 or (
            fitted and term.is_rate and _is_lost_in_noise(fitted, index, published / term.published_scale)
        ):
            basis = TOO_SMALL
        else:
            basis = LEARNED
        found.append(Coefficient(term, published, basis))
    return found


def speeds(known: list[Coefficient], usual: UsualTask | None) -> list[Speed]:
    """The learned ones, such as `41.2 output tokens/s`.

    Where the tasks do not show how their time splits, the first is the rate that was observed over whole tasks.
    """
    shown = [_speed(each.term, each.published / each.term.published_scale) for each in known if each.is_learned]
    work = [n for n, each in enumerate(known) if each.term.factors not in ((), SWITCH) and usual and usual.amounts[n]]
    if usual and work:
        main = next((n for n in reversed(work) if known[n].term.is_rate), work[0])  # an LLM's is its output
        if not known[main].is_learned or any(each.basis == NOT_TOLD_APART for each in known):
            overall = _speed(known[main].term, usual.seconds / usual.amounts[main])
            shown.insert(0, Speed(overall.value, f"{overall.unit} overall (observed)"))
    return shown


def _is_lost_in_noise(fitted: Record, term: int, cost: float) -> bool:
    """A rate is one over a cost, so a cost that might as well be zero would give any rate at all."""
    usual = fitted.scorecard.usual
    return cost < fitted.standard_error(term) or bool(
        usual and cost * usual.amounts[term] < _LEAST_SHARE * usual.seconds
    )


def _speed(term: Term, seconds_per_unit: float) -> Speed:
    cost = seconds_per_unit * term.display_scale
    return Speed(units.number(1 / cost if term.is_rate else cost), term.label)
