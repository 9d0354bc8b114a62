"""Templates. Every value is escaped unless it is `Markup`."""

import shlex
from typing import Any, NamedTuple

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from tasktime.presentation import assets, calculation, links, tasks, units
from tasktime.presentation.misses import target_of
from tasktime.presentation.report import TraceReport


class PageFrame(NamedTuple):
    """What stands around every page of the dashboard."""

    template: str
    here: str
    way_to_root: str
    now: float
    is_live: bool
    """The browser fetches the page again and again."""
    has_tokens: bool
    database_away: bool
    is_proxy: bool = False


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
    "elapsed": units.elapsed,
    "moment": units.moment,
    "times": units.times,
    "percent": units.percent,
    "off_by": units.off_by,
    "counted": units.counted,
    "logged_timeouts": units.logged_timeouts,
    "unseen_stalls": units.unseen_stalls,
    "memory": units.memory,
    "task_type": units.task_type,
    "grouped": "{:,}".format,
    "for_shell": shlex.quote,
    "as_json": lambda value: msgspec.json.encode(value).decode(),
}
_environment.globals |= {
    "assets": assets,
    "link": links.link,
    "record_link": links.record_link,
    "target_of": target_of,
    "parts_of": calculation.parts,
    "dtypes_of": calculation.dtypes,
    "silences_of": calculation.silences,
    "report_of": TraceReport,
    "STAGES": tasks.STAGES,
    "ENDINGS": tasks.ENDINGS,
    "STANDINGS": tasks.STANDINGS,
}


def render(template: str, **values: Any) -> str:
    """A file's name may hold bytes that are not UTF-8, and these become question marks."""
    return _environment.get_template(template).render(values).encode("utf-8", "replace").decode()
