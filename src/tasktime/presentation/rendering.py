"""Templates. Every value is escaped unless it is `Markup`."""

from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from tasktime.codec.flat import gpu_fields, model_fields
from tasktime.domain.answers import RecordSummary
from tasktime.presentation import charts, units


def _record_link(record: RecordSummary) -> str:
    fields = {"task_type": record.task_type, **gpu_fields(record.gpu), **model_fields(record.model)}
    return "record?" + urlencode({name: value for name, value in fields.items() if value})


_environment = Environment(
    loader=PackageLoader("tasktime.presentation"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {
    "number": units.number,
    "duration": units.duration,
    "percent": units.percent,
    "off_by": units.off_by,
    "counted": units.counted,
    "speeds": units.speeds,
    "in_words": units.in_words,
    "record_link": _record_link,
    "grouped": "{:,}".format,
}
_environment.globals |= {"charts": charts}


def render(template: str, **values: Any) -> str:
    return _environment.get_template(template).render(values)
